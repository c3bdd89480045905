//! Fortran coarrays on Persica's public API: the functions that gfortran 12 to 14 call with `-fcoarray=lib`.
//!
//! GCC's manual describes them, under "Coarray Programming". Data is named by an image's rank in the job and an address
//! in that image. What lies in its heap is reached one-sidedly, and anything else through its server.

#![allow(unsafe_code)]
#![allow(clippy::too_many_arguments, reason = "the compiler decides the signatures")]

mod access;
mod assignment;
mod collectives;
mod descriptor;
mod element;
mod failure;
mod images;
mod life;
mod memory;
mod references;
mod section;
mod server;
mod sync;
mod teams;
mod words;
