//! The members among which an algorithm runs: the whole team, those of one host, or one of each host.

use std::ops::Range;

/// Some of a team's members, in seats that are numbered from 0. This member has seat `me`.
#[derive(Clone, Copy)]
pub(in crate::collective::team) struct Circle<'a> {
    pub(in crate::collective::team) me: usize,
    pub(in crate::collective::team) size: usize,
    seats: Seats<'a>,
}

#[derive(Clone, Copy)]
enum Seats<'a> {
    Spaced {
        first: usize,
        step: usize,
    },
    /// The first member of each host, except that `root` stands in for that of its own.
    Leaders {
        hosts: &'a Hosts,
        root: usize,
    },
}

impl Circle<'_> {
    /// Every `step`th of `size` members, among them `member`.
    #[inline(always)]
    pub(in crate::collective::team) fn spaced((member, size): (usize, usize), step: usize) -> Self {
        Self { me: member / step, size: size / step, seats: Seats::Spaced { first: member % step, step } }
    }

    pub(super) fn consecutive(members: Range<usize>, member: usize) -> Self {
        let seats = Seats::Spaced { first: members.start, step: 1 };
        Self { me: member - members.start, size: members.len(), seats }
    }

    #[inline(always)]
    pub(in crate::collective::team) fn member(&self, seat: usize) -> usize {
        match self.seats {
            Seats::Spaced { first, step } => first + seat * step,
            Seats::Leaders { hosts, root } if hosts.members_of(seat).contains(&root) => root,
            Seats::Leaders { hosts, .. } => hosts.starts[seat],
        }
    }

    /// The members `distance` seats below and above this one.
    #[inline(always)]
    pub(super) fn partners(&self, distance: usize) -> (usize, usize) {
        let (below, above) = super::around(self.me, distance, self.size);
        (self.member(below), self.member(above))
    }

    /// How many seats this one's subtree spans, in the binomial tree under seat 0.
    pub(super) fn width(&self) -> usize {
        if self.me == 0 { self.size } else { 1 << self.me.trailing_zeros() }
    }

    /// The seats of its children in that tree, the nearest first.
    pub(super) fn children(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let (me, size) = (self.me, self.size);
        super::distances(self.width()).map(move |distance| me + distance).filter(move |&seat| seat < size)
    }

    pub(super) fn parent(&self) -> Option<usize> {
        (self.me > 0).then(|| self.member(self.me - self.width()))
    }
}

/// A team cut into runs of consecutive members that share a host. A host whose members lie apart counts as several.
pub(in crate::collective::team) struct Hosts {
    /// The first member of each, and then the team's size.
    starts: Box<[usize]>,
}

impl Hosts {
    /// `None` if there is one host, or one member on each, so that nothing is gained.
    pub(in crate::collective::team) fn new(
        size: usize,
        share_a_host: impl Fn(usize, usize) -> bool,
    ) -> Option<Self> {
        let is_start = |&member: &usize| member == 0 || member == size || !share_a_host(member - 1, member);
        let starts: Box<[usize]> = (0..=size).filter(is_start).collect();
        (2..size).contains(&(starts.len() - 1)).then_some(Self { starts })
    }

    pub(super) fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn members_of(&self, host: usize) -> Range<usize> {
        self.starts[host]..self.starts[host + 1]
    }

    pub(super) fn starts(&self) -> &[usize] {
        &self.starts
    }

    pub(super) fn host_of(&self, member: usize) -> usize {
        self.starts.partition_point(|&start| start <= member) - 1
    }

    /// The size of each host's circle.
    pub(in crate::collective::team) fn sizes(&self) -> impl Iterator<Item = usize> {
        (0..self.count()).map(|host| self.members_of(host).len())
    }

    /// The largest power of two that divides every host's size.
    pub(super) fn common_block(&self) -> usize {
        1 << self.starts.iter().fold(0, |bits, start| bits | start).trailing_zeros()
    }

    pub(in crate::collective::team) fn local(&self, member: usize) -> Circle<'static> {
        Circle::consecutive(self.members_of(self.host_of(member)), member)
    }

    /// The circle of one member a host, which includes `root`, if `member` is in it.
    pub(in crate::collective::team) fn leaders(&self, member: usize, root: usize) -> Option<Circle<'_>> {
        let seats = Seats::Leaders { hosts: self, root };
        let circle = Circle { me: self.host_of(member), size: self.count(), seats };
        (circle.member(circle.me) == member).then_some(circle)
    }
}
