//! The report, in Markdown whose tables also line up in a terminal.

use crate::cliffs::{self, Cliff, FEWEST_ROUNDS, NOISE, NOISE_MICROSECONDS, SWEEPS};
use crate::contest::{Contest, Standing};
use crate::goals::Row;
use crate::results::{NEAR_NANOSECONDS, Placement, Results, Side, Transport};
use crate::units::{self, Figure, Unit};

pub fn markdown(results: &Results) -> String {
    let rows = Transport::ALL.map(Row::beside_peers);
    let (mut verdicts, mut standings) = (Vec::new(), Vec::new());
    for row in rows.iter().flatten() {
        let contests = row.contests(results);
        verdicts.push(row.is_met(&contests));
        standings.extend(worst(&contests).map(Contest::standing));
    }
    let [met, short, missing] = [Some(true), Some(false), None].map(|kind| count(&verdicts, kind));
    let [ahead, level, behind] =
        [Standing::Ahead, Standing::Level, Standing::Behind].map(|kind| count(&standings, kind));
    let mut text = String::from("# Persica beside its peers\n\n");
    text.extend(results.notes.iter().map(|note| format!("- {note}\n")));
    text += &format!(
        "- Rounds: {}. A figure is their median, and a range comes from their quartiles.\n\
         - The CPUs are near if a cache line goes there and back within {NEAR_NANOSECONDS} ns.\n\
         - Rows, each at its worse placement: {ahead} ahead, {level} level, {behind} behind\n\
         - Goals: {met} met, {short} short, {missing} not measured\n",
        results.rounds()
    );
    for (transport, rows) in Transport::ALL.into_iter().zip(rows) {
        text += &section(transport.title(), &compare(results, &rows));
    }
    text + &section("Beside the limits", &compare(results, &Row::beside_limits())) + &sizes(results)
}

fn count<T: PartialEq>(all: &[T], kind: T) -> usize {
    all.iter().filter(|&it| *it == kind).count()
}

fn worst<'a, 'b>(contests: &'a [Contest<'b>]) -> Option<&'a Contest<'b>> {
    contests.iter().min_by(|a, b| a.ratios()[1].total_cmp(&b.ratios()[1]))
}

fn compare(results: &Results, rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let contests = row.contests(results);
        let shown = worst(&contests)?;
        let other = contests.iter().find(|contest| contest.placement != shown.placement);
        let [least, ratio, most] = shown.ratios().map(units::ratio);
        let placement = match shown.placement {
            Placement::Near => "near",
            Placement::Far => "far",
            Placement::NotMeasured => "",
        };
        let standing = match shown.standing() {
            Standing::Ahead => "ahead",
            Standing::Level => "level",
            Standing::Behind => "**behind**",
        };
        let verdict = if row.is_met(&contests) == Some(false) { ", **short**" } else { "" };
        Some([
            row.name.clone(),
            placement.into(),
            shown.ours.median().to_string(),
            shown.theirs.median().to_string(),
            shown.theirs.who.into(),
            format!("{ratio} ({least}–{most})"),
            other.map(|contest| units::ratio(contest.ratios()[1])).unwrap_or_default(),
            standing.into(),
            row.goal.map(|goal| format!("{goal}{verdict}")).unwrap_or_default(),
        ])
    };
    let heads = [
        "Test",
        "CPUs",
        "Persica",
        "Rival",
        "Which",
        "Times as fast",
        "Otherwise placed",
        "Standing",
        "Goal",
    ];
    table(heads, rows.iter().filter_map(cells))
}

fn sizes(results: &Results) -> String {
    const TITLE: &str = "Sizes that are slower than the next larger one";
    let swept = Transport::ALL.into_iter().flat_map(|transport| SWEEPS.map(|sweep| (transport, sweep)));
    let mut swept = swept.filter(|&(it, sweep)| results.of(Side::Persica, it, sweep).count() > 0).peekable();
    if swept.peek().is_none() {
        return String::new();
    }
    if results.rounds() < FEWEST_ROUNDS {
        return section(TITLE, &format!("It takes {FEWEST_ROUNDS} rounds to tell these from noise.\n"));
    }
    let rows = swept.flat_map(|(transport, sweep)| {
        cliffs::find(results, transport, sweep).into_iter().map(move |Cliff { sizes, microseconds }| {
            let [size, next_size] = sizes.map(units::bytes);
            let [time, next] =
                microseconds.map(|value| Figure { value, unit: Unit::Microseconds }.to_string());
            let ratio = units::ratio(microseconds[0] / microseconds[1]);
            [transport.title().into(), sweep.into(), size, time, next_size, next, ratio]
        })
    });
    let table = table(["Transport", "Sweep", "Size", "Time", "Next size", "Its time", "Times as slow"], rows);
    let rule = format!(
        "Listed if slower by more than {}% and {} ns, in at least four fifths of the rounds.",
        NOISE * 100.0,
        NOISE_MICROSECONDS * 1e3
    );
    let list = if table.is_empty() { "There are none.\n" } else { &table };
    section(TITLE, &format!("{rule}\n\n{list}"))
}

fn section(title: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!("\n## {title}\n\n{body}") }
}

/// Empty if there are no rows.
fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, heads.map(String::from));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |row: &[String; N]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "))) + "|\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_shows_its_worse_placement_and_one_with_a_side_missing_is_not_counted_as_met() {
        let results = "1 persica shm barrier 0.1 us
                       1 mpi-ob1 shm barrier 0.2 us
                       1 persica shm halo_8 1 us 90 90
                       1 persica shm halo_8 4 us 500 500
                       1 mpi-ob1 shm halo_8 4 us 90 90
                       1 mpi-ob1 shm halo_8+huge 8 us 500 500
                       1 persica shm get_8B 0.01 us";
        let report = markdown(&results.parse().unwrap());
        let report = Vec::from_iter(report.split_whitespace()).join(" ");
        let rows: usize = Transport::ALL.map(|transport| Row::beside_peers(transport).len()).iter().sum();
        for part in [
            &format!("1 met, 1 short, {} not measured", rows - 2),
            "| barrier | | 0.100 µs | 0.200 µs | mpi-ob1 | 2.00 (2.00–2.00) | | ahead | 1.3 |",
            "| halo_8 | far | 4.00 µs | 8.00 µs | mpi-ob1+huge | 2.00 (2.00–2.00) | 4.00 | ahead | 3, **short** |",
        ] {
            assert!(report.contains(part), "{part} is not in {report}");
        }
    }
}
