//! Assignments to and from coindexed variables.

use std::ffi::c_int;

use crate::descriptor::{Descriptor, Subscripts};
use crate::element::Element;
use crate::failure::{Result, Status, misuse};
use crate::images::Images;
use crate::memory::{Token, allocated};
use crate::section::{Section, own_bytes, own_bytes_mut};
use crate::teams::Team;

/// One side of an assignment.
pub(crate) struct Variable {
    pub(crate) rank: usize,
    pub(crate) section: Section,
    pub(crate) element: Element,
}

impl Variable {
    #[inline]
    pub(crate) fn own(images: &Images, descriptor: &Descriptor, kind: c_int) -> Self {
        Self { rank: images.me, section: descriptor.section(), element: descriptor.element(kind) }
    }

    /// # Safety
    /// The arguments are as the compiler passes them.
    #[inline]
    unsafe fn coindexed(
        (token, offset, rank): (Token<'_>, usize, usize),
        descriptor: *const Descriptor,
        subscripts: *const Subscripts,
        kind: c_int,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (coarray, descriptor) = (allocated(token)?, unsafe { Descriptor::read(descriptor) });
        // For a complex scalar, the compiler measures the offset to a copy.
        let offset = if descriptor.rank() == 0 && descriptor.element_len == coarray.len { 0 } else { offset };
        // SAFETY: as above.
        let section =
            unsafe { descriptor.section_at(coarray.address_in(rank).wrapping_add(offset), subscripts) }?;
        coarray.check_section(rank, &section)?;
        Ok(Self { rank, section, element: descriptor.element(kind) })
    }
}

/// `to = from`, where the two may overlap.
///
/// # Safety
/// Both are variables of the program.
#[inline]
pub(crate) unsafe fn assign(images: &Images, to: &Variable, from: &Variable) -> Result {
    let (count, given) = (to.section.count(), from.section.count());
    if given != count && !from.section.dimensions.is_empty() {
        return Err(misuse(format_args!("{given} elements cannot be assigned to {count}")));
    }
    if count == 0 || to.element.len == 0 {
        return Ok(());
    }
    let is_copy = to.element.is_like(from.element);
    // SAFETY: the caller's promise.
    unsafe {
        let direct = match () {
            () if is_copy && from.rank == images.me => images.put(&from.section, to.rank, &to.section),
            () if is_copy && to.rank == images.me && given == count => {
                images.get_into(from.rank, &from.section, &to.section)
            }
            () => None,
        };
        direct.unwrap_or_else(|| {
            let bytes =
                if from.element.len == 0 { Vec::new() } else { images.read(from.rank, &from.section)? };
            let bytes = if is_copy { bytes } else { to.element.convert(from.element, &bytes, given)? };
            images.write(to.rank, &to.section, &if given == count { bytes } else { bytes.repeat(count) })
        })
    }
}

/// Defining a variable of an image that has failed has no effect, except on a `stat=`.
pub(crate) fn defining(status: Status, outcome: Result) -> Result {
    outcome.or_else(|failure| if failure.is_gone() && !status.is_given() { Ok(()) } else { Err(failure) })
}

/// The short way, for like variables of two images that have no gaps: their remote and local addresses, and their
/// length.
///
/// # Safety
/// The arguments are as the compiler passes them.
#[inline]
unsafe fn like_runs(
    images: &Images,
    (token, offset, rank): (Token<'_>, usize, usize),
    [remote, local]: [*const Descriptor; 2],
    subscripts: *const Subscripts,
    kinds: [c_int; 2],
) -> Option<(usize, usize, usize)> {
    if !subscripts.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    let ((_, len, sort), (own, own_len, own_sort)) =
        unsafe { (Descriptor::run(remote)?, Descriptor::run(local)?) };
    let address = token?.address_in(rank).checked_add(offset)?;
    token?.check(rank, address..address.checked_add(len)?).ok()?;
    ((len, sort, kinds[0]) == (own_len, own_sort, kinds[1]) && rank != images.me && own != 0 && len != 0)
        .then_some((address, own, len))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_send(
    token: Token<'_>,
    offset: usize,
    image: c_int,
    to: *const Descriptor,
    subscripts: *const Subscripts,
    from: *const Descriptor,
    to_kind: c_int,
    from_kind: c_int,
    _may_overlap: bool,
    stat: *mut c_int,
    team: Option<&Option<&'static Team>>,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        let status = Status::of(stat);
        status.run("assigning to a coarray", |images| {
            let rank =
                team.copied().flatten().unwrap_or_else(|| images.teams.current()).group.rank_of(image)?;
            let outcome = match like_runs(
                images,
                (token, offset, rank),
                [to, from],
                subscripts,
                [to_kind, from_kind],
            ) {
                Some((address, own, len)) => images.write_run(rank, address, own_bytes(own, len)),
                None => {
                    let to = Variable::coindexed((token, offset, rank), to, subscripts, to_kind)?;
                    assign(images, &to, &Variable::own(images, &Descriptor::read(from), from_kind))
                }
            };
            defining(status, outcome)
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_get(
    token: Token<'_>,
    offset: usize,
    image: c_int,
    from: *const Descriptor,
    subscripts: *const Subscripts,
    to: *mut Descriptor,
    from_kind: c_int,
    to_kind: c_int,
    _may_overlap: bool,
    stat: *mut c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        Status::of(stat).run("reading a coarray", |images| {
            let rank = images.teams.rank_of(image)?;
            if let Some((address, own, len)) =
                like_runs(images, (token, offset, rank), [from, to], subscripts, [from_kind, to_kind])
            {
                return images.read_run(rank, address, own_bytes_mut(own, len));
            }
            fetch(
                images,
                (to, to_kind, false),
                &Variable::coindexed((token, offset, rank), from, subscripts, from_kind)?,
            )
        });
    }
}

/// Assigns to a variable of this image. It is first allocated if it is not, or if it has another shape and may be.
///
/// # Safety
/// Both are variables of the program.
#[inline]
pub(crate) unsafe fn fetch(
    images: &Images,
    (to, kind, may_reallocate): (*mut Descriptor, c_int, bool),
    from: &Variable,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let (mut descriptor, shape) =
            (Descriptor::read(to), || from.section.dimensions.iter().map(|it| it.count()));
        let old = descriptor.address;
        if shape().len() != descriptor.rank()
            || !(old == 0 || (may_reallocate && !descriptor.shape().eq(shape())))
        {
            if old == 0 && descriptor.shape().all(|count| count > 0) {
                return Err(misuse("the variable is not allocated"));
            }
            return assign(images, &Variable::own(images, &descriptor, kind), from);
        }
        descriptor.allocate(to, &Vec::from_iter(shape()), 1)?;
        // The old elements may be the source.
        let outcome = assign(images, &Variable::own(images, &descriptor, kind), from);
        crate::memory::__wrap_free(old as *mut _);
        outcome
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_sendget(
    to_token: Token<'_>,
    to_offset: usize,
    to_image: c_int,
    to: *const Descriptor,
    to_subscripts: *const Subscripts,
    from_token: Token<'_>,
    from_offset: usize,
    from_image: c_int,
    from: *const Descriptor,
    from_subscripts: *const Subscripts,
    to_kind: c_int,
    from_kind: c_int,
    _may_overlap: bool,
    stat: *mut c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        Status::of(stat).run("assigning between coarrays", |images| {
            let [to_rank, from_rank] = [images.teams.rank_of(to_image)?, images.teams.rank_of(from_image)?];
            let to = Variable::coindexed((to_token, to_offset, to_rank), to, to_subscripts, to_kind)?;
            assign(
                images,
                &to,
                &Variable::coindexed((from_token, from_offset, from_rank), from, from_subscripts, from_kind)?,
            )
        });
    }
}
