//! The share of the CPUs that a control group allows, as `docker --cpus` and a Kubernetes limit set it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The tightest limit on this process's CPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuQuota {
    /// The same for all processes of one kernel that share the limit, whatever their namespaces.
    pub group: u64,
    /// Thousandths of a CPU.
    pub millicores: u64,
}

impl CpuQuota {
    /// `None` if there is no limit, or none can be seen.
    pub fn of_this_process() -> Option<Self> {
        let read = |name| fs::read(name).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self::find(&read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?)
    }

    fn find(groups: &str, mounts: &str) -> Option<Self> {
        let mut tightest: Option<Self> = None;
        for (top, own) in mounts.lines().filter_map(|mount| own_folder(groups, mount)) {
            let limits =
                own.ancestors().take_while(|folder| folder.starts_with(top)).filter_map(Self::set_in);
            tightest = tightest.into_iter().chain(limits).min_by_key(|quota| quota.millicores);
        }
        tightest
    }

    fn set_in(folder: &Path) -> Option<Self> {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        // With no limit, the first number is `max` in version 2 and -1 in version 1.
        let text =
            read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut numbers = text.split_whitespace().map(str::parse::<u64>);
        let (quota, period) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        let millicores = quota.saturating_mul(1000).checked_div(period)?;
        Some(Self { group: fs::metadata(folder).ok()?.ino(), millicores })
    }
}

/// If this line of `mountinfo` may have the CPU controller: where it is mounted, and this process's folder there.
fn own_folder<'a>(groups: &str, mount: &'a str) -> Option<(&'a Path, PathBuf)> {
    // id parent device root point options... - type source options
    let (place, file_system) = mount.split_once(" - ")?;
    let (mut place, mut file_system) = (place.split(' '), file_system.split(' '));
    let (root, point) = (place.nth(3)?, Path::new(place.next()?));
    let controller = match (file_system.next()?, file_system.nth(1)?) {
        ("cgroup2", _) => "",
        ("cgroup", options) if options.split(',').any(|option| option == "cpu") => "cpu",
        _ => return None,
    };
    // id:controllers:path
    let path = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    })?;
    Some((point, point.join(Path::new(path).strip_prefix(root).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The quota, and the folder that sets it. `mount` has `@` for the mount point.
    fn found(groups: &str, mount: &str, files: &[(&str, &str)]) -> Option<(u64, String)> {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let mounts = format!("1 0 0:1 / / rw - ext4 /dev/a rw\n{}", mount.replace('@', top.path().to_str()?));
        let quota = CpuQuota::find(groups, &mounts)?;
        let is_it = |folder: &&Path| fs::metadata(top.path().join(folder)).unwrap().ino() == quota.group;
        let folder = files.iter().filter_map(|(name, _)| Path::new(name).parent()).find(is_it)?;
        Some((quota.millicores, folder.display().to_string()))
    }

    #[test]
    fn the_tightest_limit_above_the_process_counts() {
        let mount = "30 1 0:26 / @ rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        let files = [
            ("pod/cpu.max", "150000 100000"),
            ("pod/box/cpu.max", "400000 100000"),
            ("pod/box/rank/cpu.max", "max 100000"),
            ("other/cpu.max", "1000 100000"),
            ("free/cpu.max", "max 100000"),
        ];
        assert_eq!(found("0::/pod/box/rank\n", mount, &files), Some((1500, "pod".into())));
        assert_eq!(found("0::/free\n", mount, &files), None);
    }

    #[test]
    fn version_1_is_read_where_a_container_sees_only_its_own_group() {
        let mount = "33 1 0:28 /docker/7 @ ro - cgroup cgroup rw,cpu,cpuacct";
        let groups = "4:cpuset:/\n3:cpu,cpuacct:/docker/7\n0::/\n";
        let files = |quota| [("cpu.cfs_quota_us", quota), ("cpu.cfs_period_us", "100000")];
        assert_eq!(found(groups, mount, &files("50000")), Some((500, String::new())));
        assert_eq!(found(groups, mount, &files("-1")), None);
    }
}
