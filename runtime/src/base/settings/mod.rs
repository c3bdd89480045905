//! The settings of a job, each declared once with its name, default and help.

mod ancestry;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod launcher;
mod network;
#[cfg(test)]
mod tests;
mod transport;
mod values;

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

pub(crate) use launcher::{Launcher, Offer};
pub(crate) use network::{Ports, Selector};
pub use transport::Transport;
pub(crate) use transport::Transports;
pub(crate) use values::{Endpoint, GpuPath, OneCopy, Secret, Waiting};
use values::{optional, shown};

use crate::base::limits::MAX_RANKS;
use crate::{Error, Result};

const PREFIX: &str = "PERSICA_";

/// Makes the fields of [`Settings`], their defaults and the table that names them from one list.
macro_rules! settings {
    ($(
        $(#[doc = $help:literal])+
        $name:literal => $field:ident: $type:ty = $default:expr, $parse:expr, $show:expr;
    )+) => {
        /// How a job is joined, and how it moves data.
        ///
        /// ```
        /// let settings = persica::Settings::from_env()?.set("transport", "shm,tcp")?.set("timeout", "2.5")?;
        /// assert_eq!(settings.get("PERSICA_TIMEOUT")?.as_deref(), Some("2.5"));
        /// # Ok::<(), persica::Error>(())
        /// ```
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[doc = $help])+ pub(crate) $field: $type,)+
            /// Complaints about variables that look like settings and are not.
            pub(crate) unknown: Vec<Error>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)+ unknown: Vec::new() }
            }
        }

        const DECLARED: &[Declaration] = &[$(Declaration {
            name: $name,
            help: concat!($($help),+),
            assign: |settings, text| {
                let parse: fn(&str) -> Result<$type, String> = $parse;
                settings.$field = if text.is_empty() { $default } else { parse(text)? };
                Ok(())
            },
            show: |settings| {
                let show: fn(&$type) -> Option<String> = $show;
                show(&settings.$field)
            },
        }),+];
    };
}

settings! {
    /// The transports allowed, from `shm,verbs,libfabric,tcp`. `tcp` alone also holds between ranks of one host.
    "PERSICA_TRANSPORT" => transports: Transports = Transports::ALL, Transports::parse, shown;

    /// How GPU memory is reached: `auto`, `direct` (or fail), or `staged` through host memory.
    "PERSICA_GPU_PATH" => gpu_path: GpuPath = GpuPath::Auto, GpuPath::parse, shown;

    /// Seconds of silence from a peer's runtime before it counts as lost. Also bounds start-up.
    "PERSICA_TIMEOUT" => timeout: Duration = Duration::from_secs(30),
        values::seconds, |timeout| shown(&timeout.as_secs_f64());

    /// This process's rank, counted from 0.
    "PERSICA_RANK" => rank: Option<usize> = None,
        |text| values::number(text, 0..=MAX_RANKS - 1).map(Some), optional;

    /// The number of ranks in the job.
    "PERSICA_SIZE" => size: Option<usize> = None,
        |text| values::number(text, 1..=MAX_RANKS).map(Some), optional;

    /// The `host:port` at which rank 0 listens for the others.
    "PERSICA_RENDEZVOUS" => rendezvous: Option<Endpoint> = None,
        |text| Endpoint::parse(text).map(Some), optional;

    /// Random text that every rank of the job or every peer knows, and nobody else. It is never sent.
    "PERSICA_SECRET" => secret: Option<Secret> = None, |text| Ok(Some(Secret::new(text))), optional;

    /// The interfaces or subnets that TCP may use, in order of preference, such as `ib0,eth*,10.1.0.0/16`.
    /// Unset, it is any that reaches the peer.
    "PERSICA_INTERFACE" => interfaces: Vec<Selector> = Vec::new(),
        Selector::parse_list, |list| Selector::show_list(list);

    /// The range of ports in which ranks listen, such as `7471-7490`. Unset, the kernel chooses.
    "PERSICA_PORTS" => ports: Option<Ports> = None, |text| Ports::parse(text).map(Some), optional;

    /// Logs to stderr from this level up: `off`, `error`, `warn`, `info`, `debug` or `trace`.
    /// Unset, the library prints only a fall to a slower path, once.
    "PERSICA_LOG" => log: Option<LevelFilter> = None, |text| values::level(text).map(Some), optional;

    /// Whether each rank prints its counters to stderr as it leaves: `on` or `off`.
    "PERSICA_SUMMARY" => summary: bool = false,
        |text| values::choice(text, &[("off", false), ("on", true), ("0", false), ("1", true)]),
        |&is_on| shown(&if is_on { "on" } else { "off" });

    /// When long transfers within a host are read with `process_vm_readv`, where that works, and not passed through a
    /// ring: `auto`, while that is faster, `on`, or `off` in a sandbox that would kill the process for trying.
    "PERSICA_ONE_COPY" => one_copy: OneCopy = OneCopy::Auto,
        |text| values::choice(text, &OneCopy::NAMES), |value| values::name_of(value, &OneCopy::NAMES);

    /// How waits and the progress thread trade CPU for latency: `auto` polls for 0.4 to 2 ms and then sleeps, and
    /// `sleep` does so at once. With `spin`, no wait sleeps, nor does a progress thread that has a second core.
    "PERSICA_PROGRESS" => progress: Waiting = Waiting::Auto,
        |text| values::choice(text, &Waiting::NAMES), |value| values::name_of(value, &Waiting::NAMES);

    /// Another libibverbs to open.
    "PERSICA_VERBS_LIBRARY" => verbs_library: Option<PathBuf> = None,
        |text| Ok(Some(text.into())), |path| shown(&path.as_ref()?.display());

    /// The CUDA ordinal of this rank's GPU, or several with commas between them. Unset, it is the thread's
    /// current one, or else the local rank modulo the number of GPUs.
    "PERSICA_GPU" => gpus: Vec<usize> = Vec::new(), values::gpus, |gpus| values::show_gpus(gpus);

    /// When to flush the NIC's writes to GPU memory before a signal: `auto`, where the GPU or its link
    /// to the host needs it, or `always`.
    "PERSICA_GPU_FLUSH" => always_flush: bool = false,
        |text| values::choice(text, &[("auto", false), ("always", true)]),
        |&always| shown(&if always { "always" } else { "auto" });

    /// The RDMA devices to use, each as `name` or `name:port`, with commas between them. Unset, they are
    /// those nearest the GPU.
    "PERSICA_NIC" => nics: Vec<(String, Option<u8>)> = Vec::new(), values::nics, |nics| values::show_nics(nics);

    /// When a job opens its NIC: `auto`, if it spans hosts, or `always`, so that a job on one host can give an endpoint
    /// that uses RDMA.
    "PERSICA_OPEN_NIC" => always_opens_nic: bool = false,
        |text| values::choice(text, &[("auto", false), ("always", true)]),
        |&always| shown(&if always { "always" } else { "auto" });

    /// The most RDMA ports that long transfers are spread over. Unset, it is all that `PERSICA_NIC` names, or 2 a GPU.
    "PERSICA_RAILS" => rails: Option<usize> = None,
        |text| values::number(text, 1..=super::limits::MAX_RAILS).map(Some), optional;

    /// The queue pairs that a link has on each rail, for long transfers. Unset, it is 2 on a single Ethernet rail, and
    /// otherwise 1.
    "PERSICA_QUEUE_PAIRS" => queue_pairs: Option<usize> = None,
        |text| values::number(text, 1..=super::limits::MAX_QUEUE_PAIRS).map(Some), optional;

    /// How RDMA writes land in host memory: `relaxed`, in any order, or `strict` if the fabric keeps their order, which
    /// spares each fence a round trip.
    "PERSICA_ORDERING" => strict_ordering: bool = false,
        |text| values::choice(text, &[("relaxed", false), ("strict", true)]),
        |&is_strict| shown(&if is_strict { "strict" } else { "relaxed" });

    /// The entry of the port's GID table to use. Unset, the best one is found.
    "PERSICA_GID_INDEX" => gid_index: Option<u8> = None,
        |text| values::number(text, 0..=u8::MAX).map(Some), optional;

    /// The InfiniBand partition key, such as `0x8001`. Unset, it is the first with full membership.
    "PERSICA_PKEY" => pkey: Option<u16> = None,
        |text| values::number(text, 1..=u16::MAX).map(Some), |key| key.map(|key| format!("{key:#06x}"));

    /// The InfiniBand service level, from 0 to 15.
    "PERSICA_SERVICE_LEVEL" => service_level: u8 = 0, |text| values::number(text, 0..=15), shown;

    /// The traffic class of RoCE packets, from 0 to 255: DSCP times four, plus the ECN bits.
    "PERSICA_TRAFFIC_CLASS" => traffic_class: u8 = 106, |text| values::number(text, 0..=u8::MAX), shown;
}

struct Declaration {
    name: &'static str,
    help: &'static str,
    assign: fn(&mut Settings, &str) -> Result<(), String>,
    show: fn(&Settings) -> Option<String>,
}

impl Declaration {
    fn find(name: &str) -> Result<&'static Self> {
        let typed = name.trim().to_ascii_uppercase().replace('-', "_");
        let full = format!("{PREFIX}{}", typed.strip_prefix(PREFIX).unwrap_or(&typed));
        DECLARED.iter().find(|declared| declared.name == full).ok_or_else(|| {
            let names: Vec<_> = DECLARED.iter().map(|declared| declared.name).collect();
            let problem = format!("there is no such setting. {}", values::suggest(&full, &names));
            Error::Setting { name: full, problem }
        })
    }

    fn refuse(&self, problem: impl fmt::Display) -> Error {
        Error::Setting { name: self.name.into(), problem: problem.to_string() }
    }
}

/// What [`Settings::describe`] says of one setting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Its name in the environment.
    pub name: &'static str,
    /// Its value until it is set, if it has one.
    pub default: Option<String>,
    /// What it means.
    pub help: &'static str,
}

impl Settings {
    /// Reads the `PERSICA_` variables of the environment. One that is empty counts as unset, and one that
    /// is not a setting is logged as a warning.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`] if a value cannot be used.
    pub fn from_env() -> Result<Self> {
        let settings = Self::from_variables(std::env::vars_os())?;
        if Launcher::is_inside_persica_run() {
            return Ok(Self { rank: None, size: None, rendezvous: None, ..settings });
        }
        Ok(settings)
    }

    /// Only the environment's interfaces and ports, for a call that is given no settings.
    pub(crate) fn network_from_env() -> Result<Self> {
        let names = ["PERSICA_INTERFACE", "PERSICA_PORTS"];
        Self::from_variables(
            names.into_iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))),
        )
    }

    fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if !name.to_ascii_uppercase().starts_with(PREFIX) || value.is_empty() {
                continue;
            }
            match (Declaration::find(&name), value.to_str()) {
                (Ok(_), Some(value)) => settings = settings.set(&name, value)?,
                (Ok(declared), None) => return Err(declared.refuse("the value is not UTF-8")),
                (Err(unknown), _) => settings.unknown.push(unknown),
            }
        }
        settings.warn_of_unknown();
        Ok(settings)
    }

    /// Changes one setting. Names and values are those of the environment, though a name needs neither
    /// its prefix nor its capitals. An empty value restores the default.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`] if there is no such setting, or the value cannot be used.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        let declared = Declaration::find(name)?;
        (declared.assign)(&mut self, value.trim()).map_err(|problem| declared.refuse(problem))?;
        Ok(self)
    }

    /// The value of one setting, or `None` if it has none. The secret reads `(hidden)`.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`] if there is no such setting.
    pub fn get(&self, name: &str) -> Result<Option<String>> {
        Ok((Declaration::find(name)?.show)(self))
    }

    /// Every setting, with its default and help.
    pub fn describe() -> impl Iterator<Item = Setting> {
        let defaults = Self::default();
        DECLARED.iter().map(move |declared| Setting {
            name: declared.name,
            default: (declared.show)(&defaults),
            help: declared.help.trim(),
        })
    }

    /// Whether these settings, or a launcher that started this process, describe a job to join.
    /// A launcher counts if it has started more than one rank.
    pub fn is_launched(&self) -> bool {
        self.names_a_job() || Launcher::of_this_process().is_some()
    }

    /// Takes a rank and size that the program gives as arguments.
    pub(crate) fn with_rank(self, rank: usize, size: usize) -> Result<Self> {
        Self::check_rank(rank, size)?;
        Ok(Self { rank: Some(rank), size: Some(size), ..self })
    }

    pub(crate) fn check_rank(rank: usize, size: usize) -> Result<()> {
        if !(1..=MAX_RANKS).contains(&size) {
            return Err(Error::invalid(format!("a job has from 1 to {MAX_RANKS} ranks, not {size}")));
        }
        if rank < size { Ok(()) } else { Err(Error::NoSuchRank { rank, size }) }
    }

    pub(crate) fn names_a_job(&self) -> bool {
        self.rank.is_some() || self.size.is_some() || self.rendezvous.is_some()
    }

    /// Sends the log to stderr, if that was asked for and the program has no subscriber of its own.
    pub(crate) fn start_logging(&self) {
        let Some(level) = self.log else { return };
        let subscriber =
            tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).with_ansi(false);
        if tracing::subscriber::set_global_default(subscriber.log_internal_errors(false).finish()).is_ok() {
            // Nobody was listening when the environment was read.
            self.warn_of_unknown();
        }
    }

    fn warn_of_unknown(&self) {
        for unknown in &self.unknown {
            tracing::warn!("{unknown}");
        }
    }
}
