//! A job's report, as text whose length does not grow with a large job.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::iter::once;

use persica_kernel_shim::limits::Size;

use super::job::{ALL_PAIRS_UP_TO, Host, Report};
use super::page::{Page, count, some_of};
use super::trial::{Absentee, Kind, LEN, Pair};

/// How many different reasons are given for one outcome. They may name ranks, and so all differ.
const REASONS: usize = 4;

pub fn render(report: &Report) -> String {
    let mut page = Page::new(format!("Persica {}, in a job of {} ranks", report.version, report.size));
    page.heading("Hosts");
    for (summary, hosts) in grouped(report.hosts.iter().map(|host| (&host.summary, host))) {
        let seats = hosts.iter().map(|host| format!("{} ({})", host.name, name_ranks(&host.ranks)));
        page.hanging("", &some_of(seats));
        page.hanging("  ", summary);
    }
    for kind in [Kind::Host, Kind::Gpu] {
        let pairs = Vec::from_iter(report.trials.pairs.iter().filter(|pair| pair.memory == kind));
        let absent = Vec::from_iter(report.trials.untried.iter().filter(|absentee| absentee.memory == kind));
        if !pairs.is_empty() || !absent.is_empty() {
            page.heading(kind);
            write_pairs(&mut page, &pairs, report.size);
            write_absentees(&mut page, &absent);
        }
    }
    write_interfaces(&mut page, &report.trials.pairs);
    write_advice(&mut page, &report.hosts);
    write_verdict(&mut page, report);
    page.0
}

fn write_verdict(page: &mut Page, Report { trials, error, .. }: &Report) {
    match (error, trials.failures().count()) {
        (Some(error), _) => {
            page.heading("FAILED: the trials ended early, and the above is only what rank 0 knows.");
            page.hanging("", error);
        }
        (None, 0) => {
            let (tried, len) = (count(trials.pairs.len(), "trial"), Size(LEN as u64));
            page.heading(format!("Passed: {tried} each put and got {len}, and every byte was right."));
        }
        (None, failures) => {
            page.heading(format!("FAILED: {}, marked with ! above.", count(failures, "trial")))
        }
    }
}

/// The values of each key, in the order in which the keys first come.
fn grouped<K: Clone + Eq + Hash, V>(items: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (key, value) in items {
        let place = *places.entry(key.clone()).or_insert(groups.len());
        if place == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[place].1.push(value);
    }
    groups
}

/// Such as "rank 2", or "ranks 1, 4-7".
fn name_ranks(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        single => some_of(single),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, some_of(runs))
}

fn way(pair: &Pair) -> String {
    match (&pair.mechanism, &pair.transport) {
        (Some(mechanism), Some(transport)) => format!("{mechanism} over {transport}"),
        _ => "no path".into(),
    }
}

fn write_pairs(page: &mut Page, pairs: &[&Pair], ranks: usize) {
    let outcomes = grouped(pairs.iter().map(|&pair| ((pair.problem.is_some(), way(pair)), pair)));
    let has_grid = outcomes.len() > 1 && ranks <= ALL_PAIRS_UP_TO;
    let mut letters = ('A'..='Z').filter(|_| has_grid);
    let signs = Vec::from_iter(
        outcomes.iter().map(|((failed, _), _)| if *failed { Some('!') } else { letters.next() }),
    );
    if has_grid {
        let head = once("from\\to".into()).chain((0..ranks).map(|rank| rank.to_string())).collect();
        let row = |rank: usize| once(rank.to_string()).chain(vec![".".into(); ranks]).collect();
        let mut grid: Vec<Vec<String>> = once(head).chain((0..ranks).map(row)).collect();
        for (sign, (_, pairs)) in signs.iter().zip(&outcomes) {
            pairs.iter().for_each(|pair| grid[pair.from + 1][pair.to + 1] = sign.iter().collect());
        }
        page.grid(&grid, 1);
    }
    for (sign, ((failed, way), pairs)) in signs.iter().zip(&outcomes) {
        let lead = sign.map_or(String::new(), |sign| format!("{sign}  "));
        let line =
            format!("{} {}: {way}", count(pairs.len(), "pair"), if *failed { "failed" } else { "verified" });
        let why = |pair: &Pair| pair.problem.clone().or(pair.reason.clone()).unwrap_or_default();
        let reasons = grouped(pairs.iter().map(|pair| (why(pair), pair)));
        match &reasons[..] {
            // Nothing is left to say about who they are.
            [(reason, _)] if !failed && (has_grid || outcomes.len() == 1) => {
                page.hanging(&lead, &format!("{line} ({reason})"));
            }
            _ => {
                page.hanging(&lead, &line);
                write_reasons(page, "   ", reasons, |reason, pairs| format!("{}: {reason}", some_of(pairs)));
            }
        }
    }
}

fn write_interfaces(page: &mut Page, pairs: &[Pair]) {
    let interfaces = grouped(pairs.iter().filter_map(|pair| Some((pair.interface.as_ref()?, pair.from))));
    if !interfaces.is_empty() {
        page.heading("TCP (PERSICA_INTERFACE chooses the interface)");
    }
    write_reasons(page, "", interfaces, |interface, ranks| {
        let ranks = Vec::from_iter(BTreeSet::from_iter(ranks.iter().copied()));
        format!("on {interface}: {}", name_ranks(&ranks))
    });
}

fn write_absentees(page: &mut Page, absent: &[&Absentee]) {
    for (failed, absent) in grouped(absent.iter().map(|absentee| (absentee.failed, absentee))) {
        let reasons = grouped(absent.iter().map(|absentee| (&absentee.reason, absentee.rank)));
        write_reasons(page, if failed { "!  " } else { "" }, reasons, |reason, ranks| {
            format!("not tried on {}: {reason}", name_ranks(ranks))
        });
    }
}

fn write_reasons<K, V>(
    page: &mut Page,
    lead: &str,
    reasons: Vec<(K, Vec<V>)>,
    line: impl Fn(&K, &[V]) -> String,
) {
    reasons.iter().take(REASONS).for_each(|(reason, who)| page.hanging(lead, &line(reason, who)));
    if reasons.len() > REASONS {
        page.hanging(lead, &format!("and {} more, which --json gives", reasons.len() - REASONS));
    }
}

fn write_advice(page: &mut Page, hosts: &[Host]) {
    // Findings name devices, and so differ between hosts that need the same remedy.
    let all =
        hosts.iter().flat_map(|host| host.advice.iter().map(move |advice| (&advice.remedy, (host, advice))));
    for (number, (_, found)) in (1..).zip(grouped(all)) {
        if number == 1 {
            page.heading("Advice");
        }
        let ((first, advice), others) = (found[0], &found[1..]);
        let whose = if hosts.len() > 1 { format!("On {}: ", first.name) } else { String::new() };
        page.advice(number, &whose, advice);
        if !others.is_empty() {
            page.hanging("   Likewise on ", &some_of(others.iter().map(|(host, _)| &host.name)));
        }
    }
}

#[test]
fn a_thousand_ranks_with_a_thousand_reasons_fit_on_a_page() {
    let mut report = Report { size: 1000, ..Report::default() };
    for from in 0..1000 {
        let (transport, mechanism) = (Some("tcp".into()), Some("relayed".into()));
        let (reason, problem) = (Some(format!("on rank {from}")), (from == 777).then(|| "it broke".into()));
        report.trials.pairs.push(Pair {
            from,
            to: (from + 1) % 1000,
            memory: Kind::Host,
            transport,
            mechanism,
            reason,
            interface: Some("eth0".into()),
            problem,
        });
        report.hosts.push(Host {
            name: format!("n{from}"),
            ranks: vec![from],
            summary: "alike".into(),
            advice: vec![],
        });
    }
    let text = render(&report);
    assert!(text.lines().count() < 25, "{text}");
    for words in
        ["and 992 more", "999 pairs verified", "1 pair failed", "777->778: it broke", "FAILED: 1 trial"]
    {
        assert!(text.contains(words), "{words} in {text}");
    }
}
