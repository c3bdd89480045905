//! Two sides of one test, compared only in samples for which the CPUs were equally far apart.

use crate::results::{self, Placement, Results, Score, Side, Transport};

#[derive(Clone, Copy)]
pub struct Entrant {
    /// The best of these counts.
    pub sides: &'static [Side],
    pub test: &'static str,
}

pub struct Contest<'a> {
    pub placement: Placement,
    pub ours: Score<'a>,
    pub theirs: Score<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Ahead,
    /// The quartiles overlap.
    Level,
    Behind,
}

impl<'a> Contest<'a> {
    /// One for each placement that both met in a third of the rounds.
    pub fn all(results: &'a Results, transport: Transport, entrants: [Entrant; 2]) -> Vec<Self> {
        let fewest_rounds = results.rounds().div_ceil(3);
        let contest = |placement| {
            let [ours, theirs] = entrants.map(|Entrant { sides, test }| {
                let samples = sides.iter().flat_map(|&side| results.of(side, transport, test));
                results::best(samples.filter(|sample| sample.placement == Some(placement)), fewest_rounds)
            });
            Some(Self { placement, ours: ours?, theirs: theirs? })
        };
        [Placement::Near, Placement::Far, Placement::NotMeasured].into_iter().filter_map(contest).collect()
    }

    /// How many times as fast Persica is: its slower quartile against their faster one, the medians, and the reverse.
    pub fn ratios(&self) -> [f64; 3] {
        let (ours, theirs) = (self.ours.speeds(), self.theirs.speeds());
        [ours[0] / theirs[2], ours[1] / theirs[1], ours[2] / theirs[0]]
    }

    pub fn standing(&self) -> Standing {
        match self.ratios() {
            [least, ..] if least > 1.0 => Standing::Ahead,
            [.., most] if most < 1.0 => Standing::Behind,
            _ => Standing::Level,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each side has a sample a round, and then what follows the figures.
    fn contests(sides: &[(&str, &[f64], &str)]) -> Vec<(Placement, String, f64, Standing)> {
        let lines = sides.iter().flat_map(|&(who, values, rest)| {
            values.iter().zip(1..).map(move |(value, round)| format!("{round} {who} tcp t {value} {rest}\n"))
        });
        let results = String::from_iter(lines).parse().unwrap();
        let entrants = [&[Side::Persica][..], &[Side::Mpi]].map(|sides| Entrant { sides, test: "t" });
        let summary = |it: Contest<'_>| (it.placement, it.theirs.who.into(), it.ratios()[1], it.standing());
        Contest::all(&results, Transport::Tcp, entrants).into_iter().map(summary).collect()
    }

    #[test]
    fn the_best_median_counts_and_not_the_luckiest_round() {
        let found = contests(&[
            ("persica", &[4.0, 4.0, 4.5], "us"),
            ("mpi-lucky", &[1.0, 9.0, 9.0], "us"),
            ("mpi-steady", &[6.0, 5.0, 7.0], "us"),
            ("shmem-other", &[1.0, 1.0, 1.0], "us"),
        ]);
        assert_eq!(found, [(Placement::NotMeasured, "mpi-steady".into(), 1.5, Standing::Ahead)]);
    }

    #[test]
    fn a_difference_within_the_spread_is_no_lead() {
        let standing = |ours| contests(&[("persica", ours, "GB/s"), ("mpi", &[3.0, 4.0, 5.0], "GB/s")])[0].3;
        assert_eq!(standing(&[5.1, 8.0, 8.0]), Standing::Ahead);
        assert_eq!(standing(&[4.9, 8.0, 8.0]), Standing::Level);
        assert_eq!(standing(&[1.0, 1.0, 2.9]), Standing::Behind);
    }

    #[test]
    fn near_cpus_are_never_compared_with_far_ones() {
        let found = contests(&[
            ("persica", &[1.0], "us 80 90"),
            ("persica", &[8.0], "us 500 600"),
            ("mpi", &[4.0], "us 600 500"),
            ("mpi", &[2.0], "us 80 600"),
        ]);
        assert_eq!(found, [(Placement::Far, "mpi".into(), 0.5, Standing::Behind)]);
    }
}
