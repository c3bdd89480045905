//! Numbers a link's reads and writes, which complete in any order.

use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Requests {
    completed: u64,
    /// For each later request, whether it has completed.
    later: VecDeque<bool>,
}

impl Requests {
    /// The request up to which all have completed.
    #[inline]
    pub(super) fn completed(&self) -> u64 {
        self.completed
    }

    #[inline]
    pub(super) fn posted(&self) -> u64 {
        self.completed + self.later.len() as u64
    }

    #[inline]
    pub(super) fn outstanding(&self) -> usize {
        self.later.len()
    }

    pub(super) fn reserve(&mut self, count: usize) {
        self.later.reserve(count);
    }

    /// Returns its number.
    pub(super) fn add(&mut self) -> u64 {
        self.later.push_back(false);
        self.posted()
    }

    pub(super) fn complete(&mut self, number: u64) {
        if let Some(is_complete) = self.later.get_mut(number.wrapping_sub(self.completed + 1) as usize) {
            *is_complete = true;
        }
        while self.later.front() == Some(&true) {
            self.later.pop_front();
            self.completed += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completion_counts_only_once_all_earlier_ones_have_come() {
        let mut requests = Requests::default();
        assert_eq!([(); 4].map(|()| requests.add()), [1, 2, 3, 4]);
        let completed = [3, 1, 4, 2].map(|number| {
            requests.complete(number);
            requests.completed()
        });
        assert_eq!(completed, [0, 1, 1, 4]);
    }
}
