//! Teams, and what a program can ask about their images.

use std::collections::HashMap;
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

use parking_lot::Mutex;
use zerocopy::IntoBytes;

use crate::descriptor::Descriptor;
use crate::element::Element;
use crate::failure::{FAILED_IMAGE, Result, STOPPED_IMAGE, Status, misuse};
use crate::images::Images;
use crate::sync::Group;

/// What a `team_type` points to. Fortran never frees one, so a team that is formed again is found again.
pub(crate) struct Team {
    pub(crate) group: &'static Group,
    number: c_int,
    parent: Option<&'static Team>,
}

#[derive(Default)]
pub(crate) struct Teams {
    current: AtomicPtr<Team>,
    groups: Mutex<HashMap<Vec<usize>, &'static Group>>,
    formed: Mutex<HashMap<(usize, usize, c_int), &'static Team>>,
    common_seed: AtomicU64,
}

impl Teams {
    /// Collective: makes the initial team.
    pub(crate) fn start(&self, images: &Images) -> Result {
        let group = self.group_of(images, (0..images.job.size()).collect())?;
        self.enter(Box::leak(Box::new(Team { group, number: -1, parent: None })));
        self.common_seed.store(
            group.gather(images, RandomState::new().hash_one(0) as usize)?[0] as u64,
            Ordering::Relaxed,
        );
        Ok(())
    }

    /// Collective among `ranks`.
    fn group_of(&self, images: &Images, ranks: Vec<usize>) -> Result<&'static Group> {
        let mut groups = self.groups.lock();
        if let Some(group) = groups.get(&ranks) {
            return Ok(group);
        }
        let group = Box::leak(Box::new(Group::new(images, ranks.clone())?));
        Ok(groups.entry(ranks).or_insert(group))
    }

    fn enter(&self, team: &'static Team) {
        self.current.store(std::ptr::from_ref(team).cast_mut(), Ordering::Release);
    }

    #[inline]
    pub(crate) fn current(&self) -> &'static Team {
        // SAFETY: it is set before any statement runs, and teams are never freed.
        unsafe { &*self.current.load(Ordering::Acquire) }
    }

    /// The rank in the job of an image of the current team.
    #[inline]
    pub(crate) fn rank_of(&self, image: c_int) -> Result<usize> {
        self.current().group.rank_of(image)
    }

    /// Ends the collective calls that other images make from now on.
    pub(crate) fn close(&self) {
        self.groups.lock().values().for_each(|group| group.close());
    }

    pub(crate) fn next_common_seed(&self) -> u64 {
        self.common_seed.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed)
    }

    fn above(&self, distance: c_int) -> &'static Team {
        (0..distance).fold(self.current(), |team, _| team.parent.unwrap_or(team))
    }
}

/// Until a program has asked, `stopped_images` knows of none. So images that merely end sooner do not show.
static KNOWS_OF_STOPS: AtomicBool = AtomicBool::new(false);

pub(crate) fn learn_of_stops() {
    KNOWS_OF_STOPS.store(true, Ordering::Relaxed);
}

fn formed(team: Option<&'static Team>) -> Result<&'static Team> {
    team.ok_or_else(|| misuse("the team has not been formed"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_form_team(number: c_int, team: *mut &'static Team, _new_index: c_int) {
    Status::NONE.run("form team", |images| {
        let (teams, parent) = (&images.teams, images.teams.current());
        images.access.lock().complete()?;
        let numbers = parent.group.gather(images, number as usize)?;
        let ranks = parent.group.ranks.iter().zip(numbers).filter(|&(_, other)| other == number as usize);
        let group = teams.group_of(images, ranks.map(|(&rank, _)| rank).collect())?;
        let key = (std::ptr::from_ref(parent).addr(), std::ptr::from_ref(group).addr(), number);
        let new = || &*Box::leak(Box::new(Team { group, number, parent: Some(parent) }));
        // SAFETY: the compiler passes the statement's own variable.
        unsafe { team.write(teams.formed.lock().entry(key).or_insert_with(new)) };
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_change_team(team: &Option<&'static Team>, _: c_int) {
    Status::NONE.run("change team", |images| {
        let team = formed(*team)?;
        if !team.parent.is_some_and(|parent| std::ptr::eq(parent, images.teams.current())) {
            return Err(misuse("the team was not formed by the current team"));
        }
        images.teams.enter(team);
        team.group.sync(images, false)
    });
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_end_team() {
    Status::NONE.run("end team", |images| {
        images.teams.current().group.sync(images, false)?;
        images.teams.enter(images.teams.above(1));
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_sync_team(team: &Option<&'static Team>, _: c_int) {
    Status::NONE.run("sync team", |images| formed(*team)?.group.sync(images, false));
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_team_number(team: Option<&'static Team>) -> c_int {
    Status::NONE.run("team_number", |images| Ok(team.unwrap_or_else(|| images.teams.current()).number))
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_this_image(distance: c_int) -> c_int {
    Status::NONE.run("this_image", |images| Ok(images.teams.above(distance).group.me as c_int + 1))
}

/// The images of a team with that status.
fn images_with(images: &Images, team: &Team, status: c_int) -> Vec<i32> {
    (1..)
        .zip(&team.group.ranks)
        .filter(|&(_, &rank)| images.status_of(rank) == status)
        .map(|(image, _)| image)
        .collect()
}

/// `failed` is 1 to count those that have failed, 0 for the others, and -1 for all.
#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_num_images(distance: c_int, failed: c_int) -> c_int {
    Status::NONE.run("num_images", |images| {
        let team = images.teams.above(distance);
        let lost = if failed < 0 { 0 } else { images_with(images, team, FAILED_IMAGE).len() };
        Ok(if failed > 0 { lost } else { team.group.ranks.len() - lost } as c_int)
    })
}

#[unsafe(no_mangle)]
extern "C" fn _gfortran_caf_image_status(image: c_int) -> c_int {
    learn_of_stops();
    Status::NONE.run("image_status", |images| Ok(images.status_of(images.teams.rank_of(image)?)))
}

/// # Safety
/// `result` is a descriptor of rank 1 with no memory.
unsafe fn list(name: &str, status: c_int, result: *mut Descriptor, kind: Option<&c_int>) {
    Status::NONE.run(name, |images| {
        let is_known = status != STOPPED_IMAGE || KNOWS_OF_STOPS.load(Ordering::Relaxed);
        let found = if is_known { images_with(images, images.teams.current(), status) } else { Vec::new() };
        let element = Element::integer(*kind.unwrap_or(&4) as usize);
        // SAFETY: the caller's promise.
        unsafe {
            let mut descriptor = Descriptor::read(result);
            descriptor.element_len = element.len;
            descriptor.allocate(result, &[found.len()], 0)?;
            descriptor.section().scatter(&element.convert(
                Element::integer(4),
                found.as_bytes(),
                found.len(),
            )?);
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_failed_images(
    result: *mut Descriptor,
    _team: usize,
    kind: Option<&c_int>,
) {
    // SAFETY: the compiler passes the function's result.
    unsafe { list("failed_images", FAILED_IMAGE, result, kind) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_stopped_images(
    result: *mut Descriptor,
    _team: usize,
    kind: Option<&c_int>,
) {
    // SAFETY: the compiler passes the function's result.
    unsafe { list("stopped_images", STOPPED_IMAGE, result, kind) }
}
