//! Plots as plain SVG. They have no background, and only mid-tones, so they suit light and dark pages.

use crate::curves::{Panel, Quantity};
use crate::results::Side;
use crate::units;

const INK: &str = "#767e88";
const PANEL_WIDTH: f64 = 450.0;
const HEIGHT: f64 = 390.0;
const LEGEND_SPACING: f64 = 215.0;

/// The edges of a panel's plotting area.
const LEFT: f64 = 58.0;
const RIGHT: f64 = PANEL_WIDTH - 26.0;
const TOP: f64 = 34.0;
const BOTTOM: f64 = HEIGHT - 62.0;

/// The label, and the attributes of the line.
fn style(side: Side) -> (&'static str, &'static str) {
    match side {
        Side::Persica | Side::Spinning => ("Persica", r##"stroke="#e8590c" stroke-width="3""##),
        Side::Shmem => ("UCX (Open MPI's OpenSHMEM)", r##"stroke="#2f81f7" stroke-width="1.75""##),
        Side::Mpi | Side::Server => (
            "Open MPI (send and receive)",
            r##"stroke="#1a9c78" stroke-width="1.75" stroke-dasharray="8 3""##,
        ),
        Side::Limit => (
            "No library: memcpy, raw socket",
            r##"stroke="#8b949e" stroke-width="2.5" stroke-dasharray="2 3""##,
        ),
    }
}

/// The panels side by side, if there are any.
pub fn svg(quantity: Quantity, panels: &[Panel]) -> Option<String> {
    let curves = &panels.first()?.curves;
    let width = 2.0 * PANEL_WIDTH;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" font-size="12" fill="{INK}">"#
        ),
        format!("<title>{}</title>", quantity.title()),
    ];
    for (place, panel) in (0..).zip(panels) {
        lines.push(format!(r#"<g transform="translate({} 0)">"#, f64::from(place) * PANEL_WIDTH));
        lines.extend(draw_panel(quantity, panel));
        lines.push("</g>".into());
    }
    let (mut x, y) = (LEFT, HEIGHT - 16.0);
    for curve in curves.iter().rev() {
        let (label, stroke) = style(curve.side);
        lines.push(format!(r#"<path d="M{x} {y}h26" fill="none" {stroke}/>"#));
        lines.push(text(x + 32.0, y + 4.0, "start", label));
        x += if curve.side == Side::Persica { LEGEND_SPACING / 2.0 } else { LEGEND_SPACING + 15.0 };
    }
    Some(lines.join("\n") + "\n</svg>\n")
}

fn draw_panel(quantity: Quantity, panel: &Panel) -> Vec<String> {
    let points = || panel.curves.iter().flat_map(|curve| &curve.points);
    let octaves = points().map(|(size, _)| size.ilog2()).max().unwrap_or(0).max(1);
    let axis = Axis::around(quantity, points().map(|&(_, value)| value));
    let x = |size: u64| LEFT + (RIGHT - LEFT) * f64::from(size.ilog2()) / f64::from(octaves);
    let y = |value| BOTTOM - (BOTTOM - TOP) * axis.fraction(value);
    let rule = |path| format!(r#"<path d="{path}" stroke="{INK}" stroke-opacity="0.25"/>"#);

    let title = format!("{}. {}", panel.transport.title(), quantity.title());
    let mut lines =
        vec![format!(r#"<text x="{LEFT}" y="20" font-size="13" font-weight="bold">{title}</text>"#)];
    for &tick in &axis.ticks {
        lines.push(rule(format!("M{LEFT} {:.1}H{RIGHT}", y(tick))));
        lines.push(text(LEFT - 6.0, y(tick) + 4.0, "end", &((tick * 1e6).round() / 1e6).to_string()));
    }
    for size in (0..=octaves).rev().step_by(4).map(|octave| 1 << octave) {
        lines.push(rule(format!("M{:.1} {TOP}V{BOTTOM}", x(size))));
        lines.push(text(x(size), BOTTOM + 18.0, "middle", &units::bytes(size)));
    }
    for curve in &panel.curves {
        let corners = curve.points.iter().map(|&(size, value)| format!("{:.1},{:.1}", x(size), y(value)));
        let (corners, stroke) = (Vec::from_iter(corners).join(" "), style(curve.side).1);
        lines.push(format!(r#"<polyline points="{corners}" fill="none" stroke-linejoin="round" {stroke}/>"#));
    }
    lines
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}

/// Logarithmic for latency, and linear from zero for bandwidth.
struct Axis {
    scale: fn(f64) -> f64,
    /// Two or more, of which the first and the last are the ends.
    ticks: Vec<f64>,
}

impl Axis {
    fn around(quantity: Quantity, values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = values.fold((f64::MAX, 0_f64), |(low, high), it| (low.min(it), high.max(it)));
        if quantity == Quantity::Latency {
            let decades = low.log10().floor() as i32..=high.log10().floor() as i32 + 1;
            return Self { scale: f64::log10, ticks: decades.map(|power| 10_f64.powi(power)).collect() };
        }
        let decade = 10_f64.powf(high.log10().floor());
        let step = [0.2, 0.5, 1.0].map(|it| it * decade).into_iter().find(|step| high / step <= 7.0);
        let step = step.unwrap_or(2.0 * decade);
        let ticks = (0..=(high / step).ceil() as u32).map(|count| f64::from(count) * step).collect();
        Self { scale: std::convert::identity, ticks }
    }

    fn fraction(&self, value: f64) -> f64 {
        let [low, high, value] = [self.ticks[0], self.ticks[self.ticks.len() - 1], value].map(self.scale);
        (value - low) / (high - low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_has_round_ticks_around_all_values() {
        let latency = Axis::around(Quantity::Latency, [3.0, 700.0].into_iter());
        assert_eq!((latency.fraction(1.0), latency.ticks), (0.0, vec![1.0, 10.0, 100.0, 1000.0]));
        let bandwidth = Axis::around(Quantity::Bandwidth, [0.01, 36.0].into_iter());
        assert_eq!((bandwidth.fraction(30.0), bandwidth.ticks), (0.75, vec![0.0, 10.0, 20.0, 30.0, 40.0]));
    }
}
