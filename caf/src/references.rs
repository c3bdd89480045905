//! Coindexed variables with allocatable or pointer components, which the compiler describes as a list of parts.

use std::ffi::c_int;

use zerocopy::{FromZeros, IntoBytes};

use crate::assignment::{Variable, assign, defining, fetch};
use crate::descriptor::{Descriptor, MAX_RANK, listed};
use crate::element::Element;
use crate::failure::{Result, Status, misuse};
use crate::images::Images;
use crate::memory::{Token, allocated};
use crate::section::{Dimension, Section};

// The sorts of part. The third is subscripts of an array that has no descriptor.
const COMPONENT: c_int = 0;
const ARRAY: c_int = 1;

// The forms of a subscript. The fourth is a whole triplet.
const END: u8 = 0;
const VECTOR: u8 = 1;
const FULL: u8 = 2;
const SINGLE: u8 = 4;
const OPEN_END: u8 = 5;
const OPEN_START: u8 = 6;

#[repr(C)]
struct Part {
    next: *const Part,
    sort: c_int,
    item_len: usize,
    what: What,
}

#[repr(C)]
union What {
    /// Its offset, and that of its token if it is allocatable or a pointer.
    component: [isize; 2],
    array: Subscripts,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Subscripts {
    forms: [u8; MAX_RANK],
    element_type: c_int,
    /// A triplet, or a vector's address, count and kind.
    dimensions: [[isize; 3]; MAX_RANK],
}

impl Subscripts {
    fn each(&self) -> impl Iterator<Item = (u8, [isize; 3])> {
        self.forms.into_iter().take_while(|&form| form != END).zip(self.dimensions)
    }

    /// # Safety
    /// They are as the compiler passes them.
    unsafe fn apply(&self, descriptor: &Descriptor, section: &mut Section) -> Result {
        for (dimension, (form, [start, end, step])) in self.each().enumerate() {
            let (bounds, pitch) = (descriptor.bounds[dimension], descriptor.pitch(dimension));
            let first = if matches!(form, FULL | OPEN_START) { bounds.lower } else { start };
            let last = if matches!(form, FULL | OPEN_END) { bounds.upper } else { end };
            match form {
                // SAFETY: the caller's promise.
                VECTOR => section.push(unsafe {
                    listed((start as usize, end as usize, step as c_int), bounds.lower, pitch)
                }?),
                SINGLE => section.advance(first.wrapping_sub(bounds.lower).wrapping_mul(pitch)),
                _ => section.push_triplet(
                    [first.wrapping_sub(bounds.lower), last.wrapping_sub(bounds.lower), step],
                    pitch,
                )?,
            }
        }
        Ok(())
    }

    /// The compiler has counted these from 0, in elements of the whole array.
    fn apply_flat(&self, item_len: isize, section: &mut Section) -> Result {
        self.each().try_for_each(|(form, triplet)| match form {
            VECTOR => {
                Err(misuse("gfortran does not pass the bounds that a vector subscript of this array needs"))
            }
            SINGLE => {
                section.advance(triplet[0].wrapping_mul(item_len));
                Ok(())
            }
            _ => section.push_triplet(triplet, item_len),
        })
    }
}

/// Where the variable is in that image, unless a component on the way is not allocated.
///
/// # Safety
/// The arguments are as the compiler passes them.
unsafe fn follow(
    images: &Images,
    token: Token<'_>,
    rank: usize,
    mut next: *const Part,
) -> Result<Option<Section>> {
    let coarray = allocated(token)?;
    let (mut section, mut descriptor) =
        (Section::scalar(coarray.address_in(rank), 0), coarray.descriptor.get().cloned());
    // The memory that the variable has to lie in, where that is known.
    let mut within = Some(section.address..section.address + coarray.len);
    let check = |within: &Option<std::ops::Range<usize>>, section: &Section| match within {
        Some(within)
            if section.count() > 0
                && (within.start == 0
                    || section.hull().start < within.start
                    || section.hull().end > within.end) =>
        {
            Err(misuse(format_args!("a subscript lies outside its array on image {}", rank + 1)))
        }
        _ => Ok(()),
    };
    // SAFETY: the caller's promise, and each part's sort says which field it has.
    unsafe {
        while let Some(part) = next.as_ref() {
            (next, section.width) = (part.next, part.item_len);
            match (part.sort, next.as_ref().filter(|it| it.sort == ARRAY)) {
                (COMPONENT, None) if part.what.component[1] <= 0 => section.advance(part.what.component[0]),
                (COMPONENT, array) => {
                    let mut found = Descriptor::new_zeroed();
                    let len = array
                        .map_or(size_of::<usize>(), |it| Descriptor::len_for(it.what.array.each().count()));
                    section.advance(part.what.component[0]);
                    check(&within, &Section::scalar(section.address, len))?;
                    images.read_run(rank, section.address, &mut found.as_mut_bytes()[..len])?;
                    if found.address == 0 {
                        return Ok(None);
                    }
                    section.address = found.address;
                    within = array
                        .map(|_| if found.section().count() == 0 { 0..0 } else { found.section().hull() });
                    descriptor = Some(found);
                }
                (ARRAY, _) => {
                    let descriptor =
                        descriptor.as_ref().ok_or_else(|| misuse("the coarray's bounds are not known"))?;
                    // The compiler does not know a deferred length.
                    section.width = if part.item_len == 0 { descriptor.element_len } else { part.item_len };
                    part.what.array.apply(descriptor, &mut section)?;
                }
                _ => part.what.array.apply_flat(part.item_len as isize, &mut section)?,
            }
        }
    }
    check(&within, &section).map(|()| Some(section))
}

/// # Safety
/// The arguments are as the compiler passes them.
unsafe fn variable(
    images: &Images,
    (token, image, parts): (Token<'_>, c_int, *const Part),
    sort: c_int,
    kind: c_int,
) -> Result<Variable> {
    let rank = images.teams.rank_of(image)?;
    // SAFETY: the caller's promise.
    let section = unsafe { follow(images, token, rank, parts) }?;
    let section = section
        .ok_or_else(|| misuse(format_args!("the component is not allocated on image {}", rank + 1)))?;
    Ok(Variable { rank, element: Element { sort: sort as u8, kind, len: section.width }, section })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_get_by_ref(
    token: Token<'_>,
    image: c_int,
    to: *mut Descriptor,
    parts: *const Part,
    to_kind: c_int,
    from_kind: c_int,
    _may_overlap: bool,
    may_reallocate: bool,
    stat: *mut c_int,
    from_type: c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        Status::of(stat).run("reading a coarray", |images| {
            fetch(
                images,
                (to, to_kind, may_reallocate),
                &variable(images, (token, image, parts), from_type, from_kind)?,
            )
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_send_by_ref(
    token: Token<'_>,
    image: c_int,
    from: *const Descriptor,
    parts: *const Part,
    to_kind: c_int,
    from_kind: c_int,
    _may_overlap: bool,
    // The standard lets no coindexed variable be reallocated.
    _may_reallocate: bool,
    stat: *mut c_int,
    to_type: c_int,
) {
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        let status = Status::of(stat);
        status.run("assigning to a coarray", |images| {
            let mut from = Variable::own(images, &Descriptor::read(from), from_kind);
            let outcome = variable(images, (token, image, parts), to_type, to_kind).and_then(|to| {
                // Programs for OpenCoarrays count on it to take the first elements of a longer vector.
                if let [Dimension::Regular { count, .. }] = &mut from.section.dimensions[..] {
                    *count = to.section.count().min(*count);
                }
                assign(images, &to, &from)
            });
            defining(status, outcome)
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_sendget_by_ref(
    to_token: Token<'_>,
    to_image: c_int,
    to_parts: *const Part,
    from_token: Token<'_>,
    from_image: c_int,
    from_parts: *const Part,
    to_kind: c_int,
    from_kind: c_int,
    _may_overlap: bool,
    to_stat: *mut c_int,
    from_stat: *mut c_int,
    to_type: c_int,
    from_type: c_int,
) {
    const NAME: &str = "assigning between coarrays";
    // SAFETY: the compiler passes the statement's own variables.
    unsafe {
        let find =
            |images| variable(images, (from_token, from_image, from_parts), from_type, from_kind).map(Some);
        let Some(from) = Status::of(from_stat).run(NAME, find) else { return };
        Status::of(to_stat).run(NAME, |images| {
            assign(images, &variable(images, (to_token, to_image, to_parts), to_type, to_kind)?, &from)
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _gfortran_caf_is_present(token: Token<'_>, image: c_int, parts: *const Part) -> c_int {
    Status::NONE.run("allocated", |images| {
        // SAFETY: the compiler passes the statement's own variables.
        Ok(unsafe { follow(images, token, images.teams.rank_of(image)?, parts) }?.is_some().into())
    })
}
