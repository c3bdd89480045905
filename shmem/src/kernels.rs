//! What `shmemx.cuh` needs from the host: a stream, a team, and the twins of the GPU heaps.

use std::ffi::c_void;

use parking_lot::Mutex;
use persica::{Error, GpuTeam, Memory, Operator, Region, Result, Signals, Stream, twin};

use crate::call::Call;
use crate::segment::Segment;
use crate::world::World;

/// Each file that includes the header has a copy of the state on the GPU, which this sets.
pub(crate) type Adopt = Option<unsafe extern "C" fn(state: *const c_void, size: usize)>;

static ADOPTERS: Mutex<Vec<Adopt>> = Mutex::new(Vec::new());

/// Enough for reductions of some kilobytes to take one round.
const WORKSPACE_LEN: usize = 8 << 20;

// These mirror `persica_shmem/device.cuh`.
const CELLS_LEN: usize = 64 * (8 + 4096);
const COMPLAINTS: [&str; 5] = [
    "a PE is out of range",
    "an address is not in the GPU heap",
    "a signal or an atomic's word is not aligned",
    "a comparison or a signal's operation is unknown",
    "only SHMEM_TEAM_WORLD makes collective calls there",
];

#[repr(C)]
struct Peer {
    heap: twin::Handle,
    /// Null unless it is mapped.
    mapped: *mut u8,
}

#[repr(C)]
struct State {
    team: twin::Team,
    heap: twin::Region,
    cells: twin::Region,
    complaint: twin::Handle,
    heap_start: *mut u8,
    heap_len: usize,
    cells_start: *mut u8,
    peers: *mut u8,
    me: i32,
    size: i32,
    gpu: i32,
}

pub(crate) struct Kernels {
    stream: Stream,
    team: GpuTeam,
    /// Memory that is in no region passes through these.
    cells: Region,
    peers: Region,
    /// A kernel that meets misuse sets this PE's to its number among the complaints, from 1.
    complaints: Signals,
    gpu: usize,
}

/// It runs before `main`, or as a library is loaded.
pub(crate) fn register(adopt: Adopt, call: Call) {
    ADOPTERS.lock().push(adopt);
    let Some((world, heap)) = World::get().and_then(|world| Some((world, world.gpu_heap.get()?))) else {
        return;
    };
    match world.kernels.get() {
        Some(kernels) => call.check(kernels.offer(world, heap, &[adopt])),
        None => call.fail("load the code that includes shmemx.cuh before the first GPU allocation"),
    }
}

impl Kernels {
    /// Collective: sets up for kernels, if any PE's program has included the header.
    pub(crate) fn start(world: &World, heap: &Segment, gpu: usize) -> Result<()> {
        let (job, adopters) = (&world.job, ADOPTERS.lock().clone());
        if job.world().allreduce_one(adopters.len(), Operator::Max)? == 0 {
            return Ok(());
        }
        let mut peers = Vec::new();
        for pe in 0..job.size() {
            let mapped = if pe == job.rank() { Some(heap.at(0)) } else { heap.handle(pe).as_gpu_ptr(gpu)? };
            peers.push(Peer { heap: heap.handle(pe).at(0).twin()?, mapped: mapped.unwrap_or_default() });
        }
        // SAFETY: they are words with no padding.
        let peers = unsafe { std::slice::from_raw_parts(peers.as_ptr().cast::<u8>(), size_of_val(&*peers)) };
        let kernels = Self {
            stream: job.stream_on(gpu)?,
            team: job.world().on_gpu(gpu, Some(WORKSPACE_LEN))?,
            cells: job.alloc(CELLS_LEN, Memory::Gpu(gpu))?,
            peers: job.alloc(peers.len(), Memory::Gpu(gpu))?,
            complaints: job.world().signals(1, Memory::Host)?,
            gpu,
        };
        kernels.peers.write(0, peers)?;
        world.kernels.get_or_init(|| kernels).offer(world, heap, &adopters)
    }

    fn offer(&self, world: &World, heap: &Segment, adopters: &[Adopt]) -> Result<()> {
        let state = State {
            team: self.team.twin(&self.stream)?,
            heap: heap.region().twin(0),
            cells: self.cells.twin(0),
            complaint: self.complaints.on(world.job.rank(), 0)?.twin()?,
            heap_start: heap.at(0),
            heap_len: heap.region().len(),
            cells_start: self.cells.as_ptr(),
            peers: self.peers.as_ptr(),
            me: world.job.rank() as i32,
            size: world.job.size() as i32,
            gpu: self.gpu as i32,
        };
        for adopt in adopters.iter().flatten() {
            // SAFETY: the header's function takes the state, and checks its size.
            unsafe { adopt((&raw const state).cast(), size_of::<State>()) };
        }
        Ok(())
    }

    /// What has gone wrong in a kernel, unless that is a loss.
    pub(crate) fn problem(&self) -> Option<String> {
        let complaint = self.complaints.get(0).map_or(0, |signal| signal.value()) as usize;
        let failure = || {
            self.stream
                .check()
                .err()
                .filter(|it| !matches!(it, Error::PeerLost { .. } | Error::PeerLeft { .. }))
        };
        COMPLAINTS
            .get(complaint.wrapping_sub(1))
            .map(|&it| it.into())
            .or_else(|| failure().map(|it| it.to_string()))
    }

    /// Completes what kernels have issued.
    pub(crate) fn finish(&self, call: Call) {
        call.check(self.stream.flush().and_then(|()| self.stream.synchronize()));
        self.problem().inspect(|problem| IN_A_KERNEL.fail(problem));
    }
}

pub(crate) const IN_A_KERNEL: Call = Call::named(c"OpenSHMEM in a kernel");
