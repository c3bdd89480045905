//! The median of some figures, and the quartiles around it.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    /// There is at least one value.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last - last / 2]);
        // Rounded outwards, so that few values give their whole range.
        Self { low: values[last / 4], median, high: values[last - last / 4] }
    }
}

#[test]
fn nine_values_lose_two_at_each_end_and_four_lose_none() {
    let of = |values: &[u8]| Spread::of(values.iter().copied().map(f64::from).collect());
    assert_eq!(of(&[9, 1, 8, 2, 7, 3, 6, 4, 5]), Spread { low: 3.0, median: 5.0, high: 7.0 });
    assert_eq!(of(&[4, 1, 2, 3]), Spread { low: 1.0, median: 2.5, high: 4.0 });
}
