//! The bodies of the fuzz targets in `fuzz/`. They exist only under `cargo fuzz` and in tests.
//!
//! Each takes any bytes, panics if a promise is broken, and says whether the decoder accepted the input.
//! They live beside their decoders, whose types are private.

mod guarded;
mod input;
mod pipe;

pub(crate) use self::guarded::Guarded;
pub(crate) use self::input::Input;
pub(crate) use self::pipe::Script;
pub use crate::api::handle::fuzzing::handles;
pub use crate::base::settings::fuzzing::settings;
pub use crate::bootstrap::fuzzing::{handshake, pmi, rendezvous};
pub use crate::protocol::fuzzing::frames;
pub use crate::worker::fuzzing::notes;

#[cfg(test)]
mod tests {
    /// Runs a target on seeded noise, which has to reach both of its outcomes often.
    fn survives(target: fn(&[u8]) -> bool, runs: u64) {
        let run = |&seed: &u64| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut input = vec![0; 1 << rng.u32(3..10)];
            rng.fill(&mut input);
            std::panic::catch_unwind(|| target(&input)).unwrap_or_else(|_| panic!("seed {seed}: {input:?}"))
        };
        let accepted = (0..runs).filter(run).count() as u64;
        assert!(accepted.min(runs - accepted) > runs / 50, "{accepted} of {runs} were accepted");
    }

    #[test]
    fn frames_touch_only_their_bytes_however_they_arrive() {
        survives(super::frames, 5000);
    }

    #[test]
    fn no_note_upsets_an_engine() {
        survives(super::notes, 2000);
    }

    #[test]
    fn a_handshake_succeeds_only_if_nothing_was_changed() {
        survives(super::handshake, 1000);
    }

    #[test]
    fn a_rendezvous_message_is_usable_or_refused() {
        survives(super::rendezvous, 3000);
    }

    #[test]
    fn a_handle_or_id_is_read_as_written_or_refused() {
        survives(super::handles, 3000);
    }

    #[test]
    fn a_launcher_gives_the_id_or_an_error_without_the_secret() {
        survives(super::pmi, 500);
    }

    #[test]
    fn a_setting_can_be_typed_as_it_is_shown() {
        survives(super::settings, 5000);
    }
}
