//! Items that repeat along any number of axes, and their cutting into blocks.

use smallvec::SmallVec;

use crate::memory::Cursor;
use crate::{Block, Error, Result};

/// One axis of [`Strides`]. Its pitches are in bytes, and may have either sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Axis {
    /// How many steps there are along it.
    pub count: usize,
    /// From one step to the next in this rank's memory.
    pub local: isize,
    /// The same in the handle's region.
    pub remote: isize,
}

/// Items of `width` bytes that repeat along any number of axes, as in a section of an array.
///
/// The items that are written must not overlap. Those that are read may, so a pitch of 0 repeats one.
///
/// ```
/// use persica::{Axis, Job, Memory, Strides};
///
/// let job = Job::join()?;
/// let (region, mut queue) = (job.alloc(6, Memory::Host)?, job.queue());
/// let handle = job.attach(&region.handle())?;
///
/// // Three bytes, last first, to every other place.
/// let backwards = [Axis { count: 3, local: -1, remote: 2 }];
/// queue.put_strided(b"abc", handle.at(0), Strides::new(1, &backwards).starting_at(2))?;
/// queue.flush()?;
///
/// let mut text = [0; 6];
/// region.read(0, &mut text)?;
/// assert_eq!(&text, b"c\0b\0a\0");
/// # Ok::<(), persica::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Strides<'a> {
    width: usize,
    axes: &'a [Axis],
    start: usize,
}

impl<'a> Strides<'a> {
    /// With no axes it is one item. The first item is at the start of the local memory, and at the remote place.
    #[inline]
    pub const fn new(width: usize, axes: &'a [Axis]) -> Self {
        Self { width, axes, start: 0 }
    }

    /// Has the first item `offset` bytes into the local memory, which negative pitches need.
    #[inline]
    #[must_use]
    pub const fn starting_at(self, offset: usize) -> Self {
        Self { start: offset, ..self }
    }

    /// How many local bytes the items reach before the first one's start, and from there on. `None` if that overflows.
    pub fn local_reach(&self) -> Option<(usize, usize)> {
        self.reach(Side::Local)
    }

    fn reach(&self, side: Side) -> Option<(usize, usize)> {
        if self.width == 0 || self.axes.iter().any(|axis| axis.count == 0) {
            return Some((0, 0));
        }
        self.axes.iter().try_fold((0_usize, self.width), |(before, after), axis| {
            let way = side.pitch(axis).unsigned_abs().checked_mul(axis.count - 1)?;
            let is_backward = side.pitch(axis) < 0;
            Some(if is_backward {
                (before.checked_add(way)?, after)
            } else {
                (before, after.checked_add(way)?)
            })
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Local,
    Remote,
}

impl Side {
    fn pitch(self, axis: &Axis) -> isize {
        match self {
            Self::Local => axis.local,
            Self::Remote => axis.remote,
        }
    }
}

/// Strides that fit both sides, in as few axes as they need. The remote pitches rise, and none is negative.
#[derive(Clone)]
pub(crate) struct Geometry {
    width: usize,
    axes: SmallVec<[Axis; 4]>,
    /// The offsets of the first item, the local one first.
    starts: [usize; 2],
    pub(crate) len: usize,
}

/// The memory on one side.
pub(crate) struct Bounds {
    pub(crate) rank: usize,
    pub(crate) len: usize,
}

impl Geometry {
    pub(crate) fn new(strides: Strides<'_>, remote_start: usize, bounds: [Bounds; 2]) -> Result<Self> {
        let overflows = || Error::invalid(format!("the size of {strides:?} overflows"));
        let mut starts = [strides.start, remote_start];
        for side in [Side::Local, Side::Remote] {
            let (start, &Bounds { rank, len }) = (starts[side as usize], &bounds[side as usize]);
            let (before, after) = strides.reach(side).ok_or_else(overflows)?;
            let Some(offset) = start.checked_sub(before) else {
                let problem =
                    format!("strides reach {before} bytes back from offset {start} of rank {rank}'s memory");
                return Err(Error::invalid(problem));
            };
            if start > len || after > len - start {
                return Err(Error::OutOfRange {
                    rank,
                    offset,
                    len: before.saturating_add(after),
                    region_len: len,
                });
            }
        }
        let len = strides.axes.iter().try_fold(strides.width, |len, axis| len.checked_mul(axis.count));
        let len = len.ok_or_else(overflows)?;
        let mut axes = SmallVec::<[Axis; 4]>::new();
        for &Axis { count, local, remote } in strides.axes.iter().filter(|axis| axis.count > 1 && len > 0) {
            if (remote, local) >= (0, 0) {
                axes.push(Axis { count, local, remote });
                continue;
            }
            for (start, pitch) in starts.iter_mut().zip([local, remote]) {
                *start = start.wrapping_add_signed(pitch.wrapping_mul(count as isize - 1));
            }
            axes.push(Axis { count, local: -local, remote: -remote });
        }
        axes.sort_unstable_by_key(|axis| axis.remote);
        Ok(Self { width: strides.width.min(len), axes, starts, len }.merged())
    }

    fn merged(mut self) -> Self {
        for axis in std::mem::take(&mut self.axes) {
            let continues = |inner: &Axis| {
                let next = |pitch: isize| pitch.checked_mul(inner.count.try_into().ok()?);
                (next(inner.local), next(inner.remote)) == (Some(axis.local), Some(axis.remote))
            };
            match self.axes.last_mut() {
                None if [axis.local, axis.remote] == [self.width as isize; 2] => self.width *= axis.count,
                Some(inner) if continues(inner) => inner.count *= axis.count,
                _ => self.axes.push(axis),
            }
        }
        self
    }

    /// Whether the items and the remote pitches are whole elements of that length.
    pub(crate) fn has_whole_elements(&self, element_len: usize) -> bool {
        let bits = self.axes.iter().fold(self.width, |bits, axis| bits | axis.remote as usize);
        bits.is_multiple_of(element_len)
    }

    /// An offset that two items cover on that side.
    pub(crate) fn overlap(&self, side: Side) -> Option<usize> {
        let mut pitches = SmallVec::<[_; 4]>::from_iter(
            self.axes.iter().map(|axis| (side.pitch(axis).unsigned_abs(), axis.count)),
        );
        pitches.sort_unstable();
        let (mut reach, mut is_nested) = (self.width, true);
        for (pitch, count) in pitches {
            is_nested &= pitch >= reach;
            reach += pitch * (count - 1);
        }
        if is_nested {
            return None;
        }
        // Items that interleave are rare. Of more than fit their reach, two overlap.
        let offsets = self.offsets(0).take(reach / self.width + 1).map(|starts| starts[side as usize]);
        let mut offsets = Vec::from_iter(offsets);
        offsets.sort_unstable();
        offsets.windows(2).find(|pair| pair[1] - pair[0] < self.width).map(|pair| pair[1])
    }

    /// How many axes a block covers. One that runs backwards here is stepped through instead.
    fn inner_axes(&self) -> usize {
        self.axes.iter().take(2).take_while(|axis| axis.local >= 0).count()
    }

    /// Whether the blocks are as large as the remote side allows.
    pub(crate) fn is_forward(&self) -> bool {
        self.inner_axes() == self.axes.len().min(2)
    }

    /// The first block on each side.
    pub(crate) fn first_blocks(&self) -> [Block; 2] {
        [Side::Local, Side::Remote].map(|side| {
            let block = Block::new(self.starts[side as usize], self.width);
            let pitch = |axis| side.pitch(axis) as usize;
            match &self.axes[..self.inner_axes()] {
                [] => block,
                [rows] => block.rows(rows.count, pitch(rows)),
                [rows, planes, ..] => block.rows(rows.count, pitch(rows)).planes(planes.count, pitch(planes)),
            }
        })
    }

    /// The length of a block, and the local and remote cursors of each.
    pub(crate) fn blocks(&self) -> (usize, impl Iterator<Item = [Cursor; 2]>) {
        // The whole length has been counted, so a block's does not overflow.
        let [(local, len), (remote, _)] =
            self.first_blocks().map(|block| block.cursor().unwrap_or((Cursor::dense(0), 0)));
        let cursors = move |[here, there]: [usize; 2]| {
            [Cursor { start: here, ..local }, Cursor { start: there, ..remote }]
        };
        (len, self.offsets(self.inner_axes()).map(cursors))
    }

    /// The offsets of every step along all but the first `skipped` axes.
    fn offsets(&self, skipped: usize) -> impl Iterator<Item = [usize; 2]> {
        let axes = &self.axes[skipped..];
        let mut steps = SmallVec::<[usize; 4]>::from_elem(0, axes.len());
        std::iter::successors(Some(self.starts), move |&[mut here, mut there]| {
            for (axis, step) in axes.iter().zip(&mut steps) {
                let way = if *step + 1 < axis.count { 1 } else { -(*step as isize) };
                *step = step.wrapping_add_signed(way);
                here = here.wrapping_add_signed(way * axis.local);
                there = there.wrapping_add_signed(way * axis.remote);
                if way == 1 {
                    return Some([here, there]);
                }
            }
            None
        })
    }

    /// The same items, with no gaps on that side.
    pub(crate) fn packed_on(&self, side: Side) -> Self {
        let (mut packed, mut pitch) = (self.clone(), self.width);
        packed.starts[side as usize] = 0;
        for axis in &mut packed.axes {
            *match side {
                Side::Local => &mut axis.local,
                Side::Remote => &mut axis.remote,
            } = pitch as isize;
            pitch *= axis.count;
        }
        packed.merged()
    }
}
