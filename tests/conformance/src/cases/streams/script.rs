//! Writes scripts for the kernels in `kernels/script.cu`, launches them, and reads their notes.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, OnceLock};

use persica::{Job, Region, Stream, twin};
use persica_kernel_shim::cuda::{self, Gpu, Kernel, Module, PinnedMemory};

use crate::harness::Outcome;

const MAX_STEPS: usize = 20;
const NOTE_WORDS: usize = 6;

/// Loads `kernels/NAME.cu`, as `make doubles` has compiled it. A copy of the suite has that beside it.
pub fn load(gpu: &Arc<Gpu>, name: &str) -> Outcome<Arc<Module>> {
    let beside = std::env::current_exe()?.with_file_name(format!("{name}.ptx"));
    let built = format!("{}/../../target/doubles/kernels/{name}.ptx", env!("CARGO_MANIFEST_DIR"));
    Ok(Module::load(gpu, &std::fs::read_to_string(if beside.exists() { beside } else { built.into() })?)?)
}

/// Who follows a script, each on its own share of the memory.
#[derive(Clone, Copy, Debug)]
pub enum Cast {
    /// So many blocks of so many threads, each of which calls in `Thread` scope.
    Threads(u32, u32),
    /// So many warps of one block, which call in `Warp` scope. The last is short.
    Warps(u32),
    /// So many blocks, which call in `Block` scope.
    Blocks(u32),
}

pub const ONE_THREAD: Cast = Cast::Threads(1, 1);
pub const ONE_BLOCK: Cast = Cast::Blocks(1);

impl Cast {
    pub fn actors(self) -> usize {
        match self {
            Self::Threads(blocks, threads) => (blocks * threads) as usize,
            Self::Warps(groups) | Self::Blocks(groups) => groups as usize,
        }
    }
}

/// One call of `persica.cuh`, or work on memory. `Signal` sets the round, `PutSignal` adds one, and `Wait` waits
/// for at least the round.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    NextRound,
    /// Writes the round's pattern: at an offset, so many bytes, as this writer.
    Fill(&'a Region, usize, usize, usize),
    /// Compares with that pattern.
    Check(&'a Region, usize, usize, usize),
    Put(twin::Region, twin::Handle, usize),
    Get(twin::Handle, twin::Region, usize),
    Signal(twin::Handle),
    PutSignal(twin::Region, twin::Handle, usize, twin::Handle),
    Start(twin::Chain),
    Fence,
    Flush,
    FlushLocal,
    Wait(twin::Region),
    WaitNext(twin::Region),
    /// An atomic that adds one.
    Add(twin::Handle),
    FetchAdd(twin::Handle),
    /// Spins, with no call, until the word at an offset is at least the round.
    Poll(&'a Region, usize),
    /// The same, with loads that acquire nothing.
    Peek(&'a Region, usize),
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RawStep {
    verb: u64,
    local: twin::Region,
    remote: twin::Handle,
    word: twin::Handle,
    chain: twin::Chain,
    address: usize,
    len: usize,
    writer: usize,
}

impl From<Step<'_>> for RawStep {
    fn from(step: Step<'_>) -> Self {
        let verb = |verb| Self { verb, ..Self::default() };
        let at = |region: &Region, offset| region.as_ptr().addr() + offset;
        match step {
            Step::NextRound => verb(0),
            Step::Fill(on, offset, len, writer) => Self { address: at(on, offset), len, writer, ..verb(1) },
            Step::Check(on, offset, len, writer) => Self { address: at(on, offset), len, writer, ..verb(2) },
            Step::Put(local, remote, len) => Self { local, remote, len, ..verb(3) },
            Step::Get(remote, local, len) => Self { local, remote, len, ..verb(4) },
            Step::Signal(word) => Self { word, ..verb(5) },
            Step::PutSignal(local, remote, len, word) => Self { local, remote, len, word, ..verb(6) },
            Step::Start(chain) => Self { chain, ..verb(7) },
            Step::Fence => verb(8),
            Step::Flush => verb(9),
            Step::FlushLocal => verb(10),
            Step::Wait(local) => Self { local, ..verb(11) },
            Step::WaitNext(local) => Self { local, ..verb(12) },
            Step::Add(remote) => Self { remote, ..verb(13) },
            Step::FetchAdd(remote) => Self { remote, ..verb(14) },
            Step::Poll(on, offset) => Self { address: at(on, offset), ..verb(15) },
            Step::Peek(on, offset) => Self { address: at(on, offset), ..verb(16) },
        }
    }
}

#[repr(C)]
struct RawScript {
    stream: twin::Stream,
    notes: u64,
    repeats: usize,
    stride: usize,
    count: usize,
    steps: [RawStep; MAX_STEPS],
}

/// The values of `Status` in `persica.cuh`.
pub mod status {
    pub const PEER_GONE: u64 = 1;
    pub const TIMED_OUT: u64 = 2;
    pub const FAILED: u64 = 3;
    pub const CLOSED: u64 = 255;
}

/// What one actor has seen in all its launches.
#[derive(Debug)]
pub struct Notes {
    pub round: u64,
    pub checks: u64,
    /// A round in which a check has failed, or 0.
    pub wrong_round: u64,
    /// How many waits and flushes have failed, and the status of the last of them.
    pub failures: u64,
    pub status: u64,
    /// What the last launch's last wait or fetch gave.
    pub value: u64,
}

/// As `persica::at` in a kernel, which checks nothing.
pub fn beyond(place: twin::Handle, bytes: u64) -> twin::Handle {
    // SAFETY: the twin is an id and an offset, as `persica_twins.h` says.
    unsafe {
        let [id, offset] = std::mem::transmute::<twin::Handle, [u64; 2]>(place);
        std::mem::transmute::<[u64; 2], twin::Handle>([id, offset.wrapping_add(bytes)])
    }
}

/// The bytes that `Fill` writes.
pub fn pattern(writer: usize, round: usize, actor: usize, len: usize) -> Vec<u8> {
    let word = |index| (writer + 1) << 60 | round << 40 | actor << 24 | index;
    (0..len / 8).flat_map(|index| word(index).to_ne_bytes()).collect()
}

/// A cast, with the notes that it keeps from one launch to the next. Dropping it waits for all kernels.
pub struct Actors {
    pub gpu: Arc<Gpu>,
    cast: Cast,
    stride: usize,
    kernel: &'static Kernel,
    notes: PinnedMemory,
}

impl Actors {
    /// Each actor's share of a region lies `stride` bytes after that of the one before, and its signals are the next.
    pub fn new(job: &Job, cast: Cast, stride: usize) -> Outcome<Self> {
        static KERNELS: OnceLock<[Kernel; 3]> = OnceLock::new();
        let gpu = Gpu::open(job.local_gpu()?)?;
        let [as_threads, as_warps, as_blocks] = KERNELS.get_or_init(|| {
            let Ok(module) = load(&gpu, "script");
            [c"as_threads", c"as_warps", c"as_blocks"].map(|name| module.kernel(name).expect("a kernel"))
        });
        let kernel = match cast {
            Cast::Threads(..) => as_threads,
            Cast::Warps(_) => as_warps,
            Cast::Blocks(_) => as_blocks,
        };
        let notes = PinnedMemory::new(&gpu, cast.actors() * NOTE_WORDS * size_of::<u64>())?;
        Ok(Self { gpu, cast, stride, kernel, notes })
    }

    /// The CUDA stream under `stream`. It must be dropped first.
    pub fn under(&self, stream: &Stream) -> cuda::Stream {
        // SAFETY: the stream is of this GPU, and every caller keeps it for longer.
        unsafe { cuda::Stream::borrowed(&self.gpu, stream.as_raw()) }
    }

    /// Queues a kernel on `stream` that goes through `steps` once.
    pub fn launch(&self, stream: &Stream, steps: &[Step<'_>]) -> Outcome {
        self.repeat(stream, 1, steps)
    }

    pub fn repeat(&self, stream: &Stream, repeats: usize, steps: &[Step<'_>]) -> Outcome {
        self.launch_on(&self.under(stream), stream.twin(), repeats, steps)
    }

    pub fn launch_on(
        &self,
        on: &cuda::Stream,
        twin: twin::Stream,
        repeats: usize,
        steps: &[Step<'_>],
    ) -> Outcome {
        let (notes, stride, count) = (self.notes.window().address(), self.stride, steps.len());
        let mut script = RawScript { stream: twin, notes, repeats, stride, count, steps: Default::default() };
        script.steps[..count].iter_mut().zip(steps).for_each(|(raw, &step)| *raw = step.into());
        let (blocks, threads) = match self.cast {
            Cast::Threads(blocks, threads) => (blocks, threads),
            Cast::Warps(warps) => (1, 32 * warps - 12),
            Cast::Blocks(blocks) => (blocks, 96),
        };
        // SAFETY: that is the kernels' parameter. Every case keeps what it fills and checks until they have ended.
        Ok(unsafe { self.kernel.launch(on, blocks, threads, &script) }?)
    }

    pub fn notes(&self) -> impl Iterator<Item = Notes> {
        self.notes.window().words().chunks_exact(NOTE_WORDS).take(self.cast.actors()).map(|words| {
            let [round, checks, wrong_round, failures, status, value] =
                std::array::from_fn(|index| words[index].load(Acquire));
            Notes { round, checks, wrong_round, failures, status, value }
        })
    }

    /// Every actor has made so many checks, and has found nothing wrong.
    #[track_caller]
    pub fn assert_content(&self, rounds: usize, checks: usize) {
        for (actor, notes) in self.notes().enumerate() {
            let found = (notes.round, notes.checks, notes.wrong_round, notes.failures);
            assert_eq!(found, (rounds as u64, checks as u64, 0, 0), "{actor} of {:?}: {notes:?}", self.cast);
        }
    }

    /// Every actor has seen so many calls fail, the last with `status`.
    #[track_caller]
    pub fn assert_failed(&self, failures: u64, status: u64) {
        for (actor, notes) in self.notes().enumerate() {
            assert_eq!((notes.failures, notes.status), (failures, status), "{actor} of {:?}", self.cast);
        }
    }
}
