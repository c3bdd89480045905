//! The values that the runtime and kernels exchange, as `ffi/include/persica/layout.cuh` has them.

use zerocopy::FromBytes;

use crate::base::twin;

pub(crate) const PROTOCOL: u32 = 2;

/// A set of signals in GPU memory ends in so many bytes, whose first word counts the waits for the next round.
pub(crate) const ROUNDS_LEN: usize = 32;

/// The two words of a signal in GPU memory: one that GPUs add to, and one that a NIC adds to.
pub(crate) const SIGNAL_LEN: usize = 16;
pub(crate) const NIC_WORD: u64 = 8;

pub(super) const TOP_BIT: u64 = 1 << 63;

/// What a kernel asks for. Each kind uses only some of the fields.
#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub(crate) struct Request {
    pub(crate) kind: u64,
    /// Not 0 if its twins have been entered once already.
    pub(crate) is_retry: u64,
    /// The latest ticket of the stream's ring.
    pub(crate) after: u64,
    /// The number of the launch that makes it, if the proxy is staying awake for that.
    pub(crate) launch: u64,
    /// Or a chain.
    pub(crate) local: twin::Region,
    pub(crate) remote: twin::Handle,
    /// Of a signal or an atomic.
    pub(crate) word: twin::Handle,
    /// Or for how many nanoseconds a wait has lasted.
    pub(crate) len: u64,
    /// An update, an atomic's verb, or what a wait wants.
    pub(crate) how: u64,
    pub(crate) value: u64,
    /// Or the value that a wait has last seen.
    pub(crate) expected: u64,
}

/// Unless the number is 0, a launch leaves it in the stream's ring as it ends.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Numbered {
    pub(crate) number: u64,
    pub(crate) ring: u64,
}

/// A request that awaits a reply, with the limits of its stream's twin.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub(crate) struct Question {
    pub(crate) stream: u64,
    pub(crate) senders: u64,
    pub(crate) timeout: u64,
    pub(crate) deadline: u64,
    pub(crate) request: Request,
}

pub(crate) mod kind {
    pub(crate) const PUT: u64 = 1;
    pub(crate) const GET: u64 = 2;
    pub(crate) const SIGNAL: u64 = 3;
    pub(crate) const PUT_SIGNAL: u64 = 4;
    pub(crate) const START: u64 = 5;
    pub(crate) const FENCE: u64 = 6;
    pub(crate) const FLUSH: u64 = 7;
    pub(crate) const FLUSH_LOCAL: u64 = 8;
    pub(crate) const WAIT: u64 = 9;
    pub(crate) const WAIT_NEXT: u64 = 10;
    pub(crate) const ATOMIC: u64 = 11;
    pub(crate) const FETCH_ATOMIC: u64 = 12;
    /// Waits for the proxy's writes within this host.
    pub(crate) const SETTLE: u64 = 13;
    /// Asks for how long a wait on the GPU may go on.
    pub(crate) const REVIEW: u64 = 14;
    /// Ends such a wait.
    pub(crate) const GIVE_UP: u64 = 15;
    /// Asks for a region's or a handle's twin to be entered in the table.
    pub(crate) const ENTER: u64 = 16;
    /// Says that the rank `len` has made the call `value`, and this one the call `expected`.
    pub(crate) const DISAGREE: u64 = 17;
    /// Starts the part of a chain that the GPU does not run. Only units ask for this.
    pub(crate) const START_REST: u64 = 18;
}

/// The first four are those of `Status` in `persica.cuh`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Ok = 0,
    PeerGone = 1,
    TimedOut = 2,
    Failed = 3,
    /// The call's twins are in the table now.
    Again = 254,
}

/// The bits of an entry's `facts`.
pub(crate) mod fact {
    pub(crate) const IS_REGION: u64 = 1;
    pub(crate) const IS_HANDLE: u64 = 2;
    pub(crate) const IS_CHAIN: u64 = 4;
    pub(crate) const IS_ON_GPU: u64 = 8;
    pub(crate) const IS_MAPPED: u64 = 16;
    pub(crate) const TAKES_ATOMICS: u64 = 32;
    pub(crate) const IS_GUARDED: u64 = 64;
    pub(crate) const IS_NEAR: u64 = 128;
    pub(crate) const REST_GOES_FIRST: u64 = 256;
    pub(crate) const REST_GOES_LAST: u64 = 512;
    pub(crate) const REST_SIGNALS_NEAR: u64 = 1024;
    pub(crate) const GPU_SIGNALS: u64 = 2048;
    pub(crate) const SKEW_UNIT: u64 = 4096;
}

/// What chains that the worker runs may have under way within this host.
pub(crate) mod under_way {
    pub(crate) const PUTS: u64 = 1;
    pub(crate) const SIGNALS: u64 = 2;
}

/// One or two of these are a call that needs no reply.
#[derive(Clone, Copy)]
pub(crate) struct Unit(pub(crate) [u64; 2]);

impl Unit {
    const HIGH_BITS: u64 = 6;

    fn kind(self) -> u64 {
        self.0[0] >> 59 & 7
    }

    /// Whether the next unit belongs to the same call.
    pub(crate) fn has_more(self) -> bool {
        self.0[0] >> 62 & 1 == 1
    }

    /// Whether it only holds the bits that the next unit has no room for.
    pub(crate) fn is_high_bits(self) -> bool {
        self.kind() == Self::HIGH_BITS
    }

    /// The request that it stands for. `id_of` gives the id of the twin in a slot.
    pub(crate) fn request(self, high_bits: Option<Self>, id_of: impl Fn(u16) -> u64) -> Request {
        let (Self([first, second]), Self(high)) = (self, high_bits.unwrap_or(Self([0; 2])));
        let place = |word: u64, high: u64| (id_of((word >> 32) as u16), high << 32 | word & 0xffff_ffff);
        let (id, offset) = place(first, high[0]);
        let local = twin::Region { id, offset };
        let small = first >> 48 & 0x7ff;
        match self.kind() {
            unit @ (0 | 1) => {
                let (id, offset) = place(second, high[1]);
                let len = (high[1] & !TOP_BIT) >> 32 << 26 | (second >> 48 & 0x7fff) << 11 | small;
                let kind = if unit == 0 { kind::PUT } else { kind::GET };
                Request { kind, local, remote: twin::Handle { id, offset }, len, ..Request::default() }
            }
            2 => {
                let (kind, how) = match small >> 1 & 15 {
                    verb @ 8.. => (kind::SIGNAL, verb - 8),
                    verb => (kind::ATOMIC, verb),
                };
                let len = if small & 32 == 0 { 8 } else { 4 };
                let value = small << 63 | second & !TOP_BIT;
                Request { kind, word: twin::Handle { id, offset }, len, how, value, ..Request::default() }
            }
            3 => Request { kind: kind::START, local, ..Request::default() },
            4 => Request { kind: kind::START_REST, local, ..Request::default() },
            5 => Request { kind: kind::FENCE, ..Request::default() },
            _ => Request::default(),
        }
    }
}
