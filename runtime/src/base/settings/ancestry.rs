//! The environments with which this process and its ancestors started. They show which launcher came last.

use std::fs;

/// More than any nest of launchers, shells and wrappers.
const MOST_GENERATIONS: usize = 64;

/// This process first. It ends at an ancestor that cannot be read, such as a launcher's daemon.
pub(super) struct Ancestry(Vec<Vec<u8>>);

impl Ancestry {
    pub(super) fn of_this_process() -> Self {
        let parent = |process: &String| {
            let status = fs::read(format!("/proc/{process}/status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
        };
        let processes = std::iter::successors(Some("self".to_owned()), parent).take(MOST_GENERATIONS);
        Self(processes.map_while(|process| fs::read(format!("/proc/{process}/environ")).ok()).collect())
    }

    /// How many generations in a row have started with these variables as they are now. It is 0 if this process has set
    /// one itself, and 1 if its parent set them for it.
    pub(super) fn age(&self, names: &[&str]) -> usize {
        let entries = names.iter().filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
        let entries = Vec::from_iter(entries);
        let has_all = |environment: &&Vec<u8>| {
            entries.iter().all(|entry| environment.split(|&byte| byte == 0).any(|it| it == entry.as_bytes()))
        };
        self.0.iter().take_while(has_all).count()
    }
}
