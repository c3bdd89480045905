//! Allocating coarrays and their allocatable components, all in the heap.
//!
//! Each image takes its own blocks, so teams and components need no agreement on offsets. A coarray's token knows its
//! address in each image.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::descriptor::Descriptor;
use crate::failure::{Failure, NO_MEMORY, Result, Status, misuse};
use crate::images::Images;
use crate::section::{Section, own_bytes_mut};

// What the compiler registers. The numbers between are locks and events.
const STATIC: c_int = 0;
const ALLOCATABLE: c_int = 1;
const CRITICAL: c_int = 4;
const TOKEN_ONLY: c_int = 7;
const COMPONENT: c_int = 8;

/// The bytes of a lock or an event.
pub(crate) const WORD: usize = 8;

pub(crate) struct Coarray {
    /// By rank in the job, and 0 in the images of other teams.
    addresses: Vec<usize>,
    pub(crate) len: usize,
    pub(crate) is_critical: bool,
    /// An allocatable one's bounds.
    pub(crate) descriptor: OnceLock<Descriptor>,
}

pub(crate) type Token<'a> = Option<&'a Coarray>;

pub(crate) fn allocated(token: Token<'_>) -> Result<&Coarray> {
    token.ok_or_else(|| misuse("the coarray is not allocated"))
}

impl Coarray {
    #[inline]
    pub(crate) fn address_in(&self, rank: usize) -> usize {
        self.addresses[rank]
    }

    #[inline]
    pub(crate) fn check(&self, rank: usize, hull: Range<usize>) -> Result {
        let start = self.addresses[rank];
        if start == 0 || hull.start < start || hull.end > start + self.len {
            return Err(misuse(format_args!("a subscript lies outside the coarray on image {}", rank + 1)));
        }
        Ok(())
    }

    pub(crate) fn check_section(&self, rank: usize, section: &Section) -> Result {
        if section.count() == 0 { Ok(()) } else { self.check(rank, section.hull()) }
    }
}

/// The compiler copies tokens, leaves some unset, and gives some components to `free`. So only what is here is trusted.
struct Registry {
    coarrays: BTreeSet<usize>,
    /// Coarrays, each with the descriptor whose bounds the running `allocate` has yet to set.
    unbounded: Vec<(usize, usize)>,
    /// A component's token is an odd number that is never used again. These give its address, and by that its token and
    /// length.
    addresses: BTreeMap<usize, usize>,
    components: BTreeMap<usize, (usize, usize)>,
    next_token: usize,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    coarrays: BTreeSet::new(),
    unbounded: Vec::new(),
    addresses: BTreeMap::new(),
    components: BTreeMap::new(),
    next_token: 1,
});
static HAS_UNBOUNDED: AtomicBool = AtomicBool::new(false);
static HEAP: OnceLock<Range<usize>> = OnceLock::new();

pub(crate) fn note_heap(addresses: Range<usize>) {
    HEAP.get_or_init(|| addresses);
}

#[inline]
fn is_in_heap(address: usize) -> bool {
    HEAP.get().is_some_and(|heap| heap.contains(&address))
}

/// Copies the bounds of new coarrays, at the `sync all` that ends their `allocate`. A `move_alloc` may come later.
#[inline]
pub(crate) fn note_bounds() {
    if HAS_UNBOUNDED.load(Ordering::Relaxed) {
        HAS_UNBOUNDED.store(false, Ordering::Relaxed);
        for (token, descriptor) in std::mem::take(&mut REGISTRY.lock().unbounded) {
            // SAFETY: the statement that has registered both is still running.
            unsafe {
                (*(token as *const Coarray))
                    .descriptor
                    .get_or_init(|| Descriptor::read(descriptor as *const _))
            };
        }
    }
}

/// Collective.
fn allocate_coarray(images: &Images, len: usize, sort: c_int) -> Result<Box<Coarray>> {
    let (group, own) = (images.teams.current().group, images.allocate(len));
    if let (Ok(address), false) = (&own, matches!(sort, STATIC | ALLOCATABLE)) {
        // SAFETY: the block is new. Locks start unlocked, and events at 0.
        unsafe { own_bytes_mut(*address, len) }.fill(0);
    }
    let outcome = group.gather(images, *own.as_ref().unwrap_or(&0)).and_then(|by_member| {
        let mut addresses = vec![0; images.job.size()];
        for (&rank, address) in group.ranks.iter().zip(by_member) {
            if address == 0 {
                let problem =
                    format_args!("image {} has no room for {len} bytes. Raise CAF_HEAP_SIZE.", rank + 1);
                return Err(Failure::new(NO_MEMORY, problem));
            }
            addresses[rank] = address;
        }
        Ok(Box::new(Coarray { addresses, len, is_critical: sort == CRITICAL, descriptor: OnceLock::new() }))
    });
    outcome.inspect_err(|_| _ = own.and_then(|address| images.free(address)))
}

impl Registry {
    /// Gives the block's address and token.
    fn allocate_component(&mut self, images: &Images, len: usize) -> Result<(usize, usize)> {
        let (address, token) = (images.allocate(len)?, self.next_token);
        self.next_token += 2;
        self.addresses.insert(token, address);
        self.components.insert(address, (token, len));
        Ok((address, token))
    }

    fn free_component(&mut self, images: &Images, address: usize) -> Result {
        let Some((token, _)) = self.components.remove(&address) else { return Ok(()) };
        self.addresses.remove(&token);
        images.free(address)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_register(
    size: usize,
    sort: c_int,
    token: *mut usize,
    descriptor: *mut Descriptor,
    stat: *mut c_int,
    message: *mut c_char,
    message_len: usize,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe { Status::new(stat, message, message_len) }.run("allocate", |images| {
        // In an assignment the compiler registers a component as if it were a coarray, which cannot lie in another.
        let (address, name) = match sort {
            TOKEN_ONLY => (0, 0),
            _ if sort == COMPONENT || is_in_heap(token.addr()) => {
                REGISTRY.lock().allocate_component(images, size)?
            }
            _ => {
                let len = if matches!(sort, STATIC | ALLOCATABLE) { size } else { size.saturating_mul(WORD) };
                let coarray = allocate_coarray(images, len, sort)?;
                let (address, name) =
                    (coarray.address_in(images.me), Box::into_raw(coarray).expose_provenance());
                let mut registry = REGISTRY.lock();
                registry.coarrays.insert(name);
                if sort == ALLOCATABLE {
                    registry.unbounded.push((name, descriptor.expose_provenance()));
                    HAS_UNBOUNDED.store(true, Ordering::Relaxed);
                }
                (address, name)
            }
        };
        // SAFETY: as above.
        unsafe {
            token.write(name);
            if sort != TOKEN_ONLY {
                (*descriptor).address = address;
            }
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_deregister(
    token: &mut usize,
    _: c_int,
    stat: *mut c_int,
    message: *mut c_char,
    message_len: usize,
) {
    // SAFETY: the compiler passes the statement's own variables.
    let status = unsafe { Status::new(stat, message, message_len) };
    status.run("deallocate", |images| {
        let mut registry = REGISTRY.lock();
        if !registry.coarrays.contains(token) {
            let address = registry.addresses.get(&std::mem::take(token)).copied();
            return address.map_or(Ok(()), |address| registry.free_component(images, address));
        }
        drop(registry);
        // After a failure the compiler takes the coarray to be still allocated.
        images.teams.current().group.sync(images, status.is_given())?;
        let (mut registry, name) = (REGISTRY.lock(), std::mem::take(token));
        registry.coarrays.remove(&name);
        registry.unbounded.retain(|&(other, _)| other != name);
        // SAFETY: it came from a box, and has just left the registry.
        images.free(unsafe { Box::from_raw(name as *mut Coarray) }.address_in(images.me))
    });
}

/// The linker sends the program's calls of `free` here.
#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn __wrap_free(memory: *mut c_void) {
    if !is_in_heap(memory.addr()) {
        // SAFETY: the caller's promise to `free`.
        unsafe { libc::free(memory) };
    } else if let Some(images) = Images::running() {
        let _ = REGISTRY.lock().free_component(images, memory.addr());
    }
}

/// The same for `realloc`. A component keeps its token.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_realloc(memory: *mut c_void, len: usize) -> *mut c_void {
    if !is_in_heap(memory.addr()) {
        // SAFETY: the caller's promise to `realloc`.
        return unsafe { libc::realloc(memory, len) };
    }
    let moved = Status::NONE.run("reallocating a component", |images| {
        let (mut registry, address) = (REGISTRY.lock(), images.allocate(len)?);
        let &(token, old_len) =
            registry.components.get(&memory.addr()).ok_or_else(|| misuse("it is not allocated"))?;
        // SAFETY: both blocks have so many bytes.
        unsafe { memory.cast::<u8>().copy_to(address as *mut u8, old_len.min(len)) };
        registry.free_component(images, memory.addr())?;
        registry.addresses.insert(token, address);
        registry.components.insert(address, (token, len));
        Ok(address)
    });
    moved as *mut c_void
}
