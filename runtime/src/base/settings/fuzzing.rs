//! The fuzz target for settings.

use super::{DECLARED, Settings};
use crate::fuzzing::Input;

const WORDS: [&str; 27] = [
    "0", "1", "15", "65536", "0x", "1e9", ".", "-", "ms", "min", "tcp", "SHM", "verbs", "auto", "warn", ",",
    " ", ":", "[", "]", "::1", "node", "é", "inf", "/", "*", "10.1.0.0",
];

/// A value is refused with the setting's name, or else what is shown of it can be typed back in.
pub fn settings(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let name = DECLARED[input.below(DECLARED.len())].name;
    let mut typed: Vec<u8> = (0..input.below(6)).flat_map(|_| input.pick(&WORDS).bytes()).collect();
    input.damage(&mut typed, 4);
    let shown = |typed: &str| Settings::default().set(name, typed)?.get(name);
    match shown(&String::from_utf8_lossy(&typed)) {
        Ok(value) => assert_eq!(shown(value.as_deref().unwrap_or_default()), Ok(value), "{name}"),
        Err(error) => {
            assert!(error.to_string().contains(name), "{error}");
            return false;
        }
    }
    true
}
