//! Changes a node's own network for the length of a piece of work.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{Outcome, Rank, doubles};

const INTERFACES: [&str; 2] = ["eth0", "eth1"];

impl Rank {
    /// Runs the shell commands `change`, then `work`, and then `undo`: also if this rank is killed.
    pub fn with_network(&self, change: &str, undo: &str, work: impl FnOnce() -> Outcome) -> Outcome {
        assert!(self.path.is_in_lab(), "only the network of a lab node may be changed");
        let script = format!("set -e; {change}; echo; read -r _ || :; {undo}");
        let mut shell =
            Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        shell.stdout.as_mut().expect("a pipe").read_exact(&mut [0])?;
        work()?;
        assert!(shell.wait()?.success(), "`{undo}` has failed");
        Ok(())
    }

    /// Has `tc netem` treat what this node sends on `interfaces`, in place of what the whole lab was given.
    pub fn with_netem(&self, interfaces: &[&str], netem: &str, work: impl FnOnce() -> Outcome) -> Outcome {
        let usual = std::env::var("LAB_NETEM").unwrap_or_default();
        let set = |netem: &str| {
            let change = |name| format!("tc qdisc change dev {name} root netem {netem}");
            Vec::from_iter(interfaces.iter().map(change)).join("; ")
        };
        self.with_network(&set(netem), &set(&usual), work)
    }

    /// Delays what this rank sends on a rail during `work`. In the lab, that holds for its whole node.
    pub fn with_rail_delayed(&self, rail: usize, delay: Duration, work: impl FnOnce() -> Outcome) -> Outcome {
        if self.path.is_in_lab() {
            return self.with_netem(&[INTERFACES[rail]], &format!("delay {}us", delay.as_micros()), work);
        }
        doubles::delay_software_nic(rail, delay);
        work()?;
        doubles::delay_software_nic(rail, Duration::ZERO);
        Ok(())
    }

    /// Drops what this rank sends on the rails during `work`. In the lab, that holds for its whole node.
    pub fn with_rails_cut(&self, rails: &[usize], work: impl FnOnce() -> Outcome) -> Outcome {
        if self.path.is_in_lab() {
            return self.with_netem(
                &Vec::from_iter(rails.iter().map(|&rail| INTERFACES[rail])),
                "loss 100%",
                work,
            );
        }
        rails.iter().for_each(|&rail| doubles::cut_software_nic(rail, true));
        work()?;
        rails.iter().for_each(|&rail| doubles::cut_software_nic(rail, false));
        Ok(())
    }

    /// Cuts both rails, as pulled cables would. Only in the lab does that cut the sockets too.
    pub fn with_node_unplugged(&self, work: impl FnOnce()) -> Outcome {
        self.with_rails_cut(&[0, 1], || {
            work();
            Ok(())
        })
    }
}
