//! The `SHMEM_*` variables.

use std::env;

use crate::call::Call;

/// Pages are taken only when they are touched, unless a NIC pins them.
const DEFAULT_HEAP_LEN: usize = 256 << 20;

pub(crate) const HEAP_SIZE: &str = "SHMEM_SYMMETRIC_SIZE";
pub(crate) const GPU_HEAP_SIZE: &str = "SHMEMX_GPU_SYMMETRIC_SIZE";
const SHARE_STATIC_DATA: &str = "SHMEMX_SHARE_STATIC_DATA";

const HELP: [(&str, &str); 6] = [
    ("SHMEM_VERSION", "If set, print the version at start-up."),
    ("SHMEM_INFO", "If set, print this text."),
    ("SHMEM_DEBUG", "If set, print each PE's symmetric memory at start-up."),
    (HEAP_SIZE, "Bytes in the symmetric heap, such as 1.5G. The default is 256M."),
    (GPU_HEAP_SIZE, "The same for the heap on the GPU."),
    (SHARE_STATIC_DATA, "Whether the PEs of a host map each other's static data: on, the default, or off."),
];

/// A variable, or else its deprecated `SMA_` name.
pub(crate) fn get(name: &str) -> Option<String> {
    let value = env::var_os(name).or_else(|| env::var_os(name.replace("SHMEM_", "SMA_")))?;
    Some(value.to_string_lossy().into())
}

pub(crate) fn heap_len(name: &str, call: Call) -> usize {
    let Some(text) = get(name) else { return DEFAULT_HEAP_LEN };
    let len = parse_size(&text).and_then(|len| len.max(1).checked_next_multiple_of(4096));
    len.unwrap_or_else(|| {
        call.fail(format_args!("{name} is '{text}': give a number from 0, which K, M, G or T may follow"))
    })
}

pub(crate) fn shares_static_data(call: Call) -> bool {
    match get(SHARE_STATIC_DATA).unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "" | "on" | "1" => true,
        "off" | "0" => false,
        text => call.fail(format_args!("{SHARE_STATIC_DATA} is '{text}': give on or off")),
    }
}

fn parse_size(text: &str) -> Option<usize> {
    let (number, power) = match text.find(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']) {
        Some(at) => (&text[..at], 1 + "kmgt".find(text[at..].chars().next()?.to_ascii_lowercase())?),
        None => (text, 0),
    };
    let size = (number.trim().parse::<f64>().ok()? * (1_u64 << (10 * power)) as f64).ceil();
    (size.is_sign_positive() && size < isize::MAX as f64).then_some(size as usize)
}

/// What `SHMEM_VERSION` and `SHMEM_INFO` ask for.
pub(crate) fn announcement() -> String {
    let (wants_help, mut text) = (get("SHMEM_INFO").is_some(), String::new());
    if wants_help || get("SHMEM_VERSION").is_some() {
        text += concat!("OpenSHMEM 1.5 on Persica ", env!("CARGO_PKG_VERSION"), "\n");
    }
    for (name, help) in HELP.into_iter().filter(|_| wants_help) {
        let now = get(name).map(|value| format!(" It is '{value}'.")).unwrap_or_default();
        text += &format!("  {name:26} {help}{now}\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_are_read_as_the_specification_says() {
        let good = [("20m", 20 << 20), ("3.1M", 3_250_586), ("20kk", 20 << 10), (".5m", 1 << 19), ("0", 0)];
        for (text, size) in good.into_iter().chain([("1e3", 1000), ("2GB", 2 << 30), ("1T", 1 << 40)]) {
            assert_eq!(parse_size(text), Some(size), "{text}");
        }
        for text in ["", "m", "-1", "-0.5", "12x", "nan", "inf", "1e30", "9999999999T"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
