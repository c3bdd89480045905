//! Barriers, and the collective calls that move data. The active sets share the functions on [`Members`].

use persica::Team;

use crate::buffers::Buffer;
use crate::call::Call;
use crate::life;
use crate::strided::{Strided, copy_bytes_here, copy_here};
use crate::teams::TeamHandle;

/// A team in a call, with the call's buffers. They are valid for the elements that it names.
#[derive(Clone, Copy)]
pub(crate) struct Members<'a> {
    team: &'a Team,
    dest: *mut u8,
    source: *mut u8,
    call: Call,
}

impl<'a> Members<'a> {
    /// # Safety
    /// The buffers are symmetric, or valid for what the one method that is then called is asked to move.
    #[inline]
    pub(crate) unsafe fn new(team: &'a Team, dest: *mut u8, source: *mut u8, call: Call) -> Self {
        Self { team, dest, source, call }
    }

    #[inline]
    fn dest(self, len: usize) -> Buffer {
        // SAFETY: the promise made to `new`.
        unsafe { Buffer::new("dest", self.dest, len, self.call) }
    }

    #[inline]
    fn source(self, len: usize) -> Buffer {
        // SAFETY: the promise made to `new`.
        unsafe { Buffer::new("source", self.source, len, self.call) }
    }

    /// The bytes of `count` elements from each member.
    fn total(self, count: usize, width: usize) -> usize {
        self.call.bytes(count, width * self.team.size())
    }

    pub(crate) fn broadcast(self, count: usize, width: usize, root: i32, updates_root: bool) {
        let Self { team, call, .. } = self;
        let (root, len) = (call.among("PE_root", root, team.size()), call.bytes(count, width));
        let is_root = team.rank() == root;
        call.check(team.broadcast(root, if is_root { self.source(len) } else { self.dest(len) }.output()));
        if is_root && updates_root && self.dest != self.source {
            // SAFETY: the promise made to `new`.
            unsafe { copy_bytes_here(self.dest(len).start, self.source(len).start, len, call) };
        }
    }

    pub(crate) fn collect(self, count: usize, width: usize) {
        let (len, mut lens) = (self.call.bytes(count, width), vec![0_usize; self.team.size()]);
        self.call.check(self.team.allgather(&[len], &mut lens));
        let dest =
            self.dest(self.call.bytes(lens.iter().fold(0, |total, &len| len.saturating_add(total)), 1));
        self.source(len).with_input(dest, |input| self.team.allgather_varying(input, dest.output(), &lens));
    }

    pub(crate) fn fcollect(self, count: usize, width: usize) {
        let dest = self.dest(self.total(count, width));
        self.source(count * width).with_input(dest, |input| self.team.allgather(input, dest.output()));
    }

    pub(crate) fn alltoalls(self, (dst, sst): (isize, isize), count: usize, width: usize) {
        let (Self { team, call, .. }, len) = (self, self.total(count, width));
        let (dest, source) = (self.dest(len), self.source(len));
        if len == 0 || (dst, sst) == (1, 1) {
            return source.with_input(dest, |input| team.all_to_all(input, dest.output()));
        }
        let into = Strided::new(dest.start, ("dst", dst), len / width, width, call);
        let from = Strided::new(source.start, ("sst", sst), len / width, width, call);
        let (mut sent, mut received) = (vec![0_u8; len], vec![0_u8; len]);
        // SAFETY: the promise made to `new`, and the vectors hold the elements.
        unsafe {
            copy_here(from.dense_at(sent.as_mut_ptr()), from, call);
            call.check(team.all_to_all(&sent, &mut received));
            copy_here(into, into.dense_at(received.as_mut_ptr()), call);
        }
    }

    #[inline]
    pub(crate) fn reduce(self, len: usize, reduction: persica::Reduction<'_>) {
        let dest = self.dest(len);
        if self.dest == self.source {
            return self.call.check(self.team.allreduce_in_place(dest.output(), reduction));
        }
        self.source(len).with_input(dest, |input| self.team.allreduce(input, dest.output(), reduction));
    }
}

pub(crate) fn barrier_all(call: Call) {
    let world = call.world();
    // The standard asks this only of the default context, but programs count on more. Other threads could hold it up.
    if world.thread_level < life::THREAD_MULTIPLE {
        world.contexts.quiet_all(call);
    } else {
        world.contexts.default.quiet(call);
    }
    sync_all(call);
}

pub(crate) fn sync_all(call: Call) {
    sync(TeamHandle::WORLD, call);
}

pub(crate) fn sync(team: TeamHandle, call: Call) -> i32 {
    call.check(team.members(call).barrier());
    0
}

macro_rules! cores {
    ($($name:ident($($argument:ident: $type:ty),*), $width:ident => $method:ident $passed:tt;)*) => {$(
        #[inline(never)]
        #[allow(clippy::too_many_arguments)]
        pub(crate) unsafe fn $name(
            team: TeamHandle, dest: *mut u8, source: *mut u8, $($argument: $type,)* call: Call, $width: usize,
        ) -> i32 {
            // SAFETY: the program's buffers hold the elements.
            unsafe { Members::new(team.members(call), dest, source, call) }.$method $passed;
            0
        }
    )*};
}
cores! {
    broadcast(count: usize, root: i32), width => broadcast(count, width, root, true);
    collect(count: usize), width => collect(count, width);
    fcollect(count: usize), width => fcollect(count, width);
    alltoall(count: usize), width => alltoalls((1, 1), count, width);
    alltoalls(dst: isize, sst: isize, count: usize), width => alltoalls((dst, sst), count, width);
}
