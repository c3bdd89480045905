//! Counts a link's messages, so that it never has more unread ones at its peer than the window that they agreed on.
//!
//! The reader reports its count by a write of one byte, and not by a message, which would need credit itself. Writes
//! may land in any order, so reports take two places in turn. The writer takes them in their order, and a window has
//! room for only two: a place is written again only once its last report has been taken.

/// The bytes that reports are written to.
const PLACES: usize = 2;

/// All counts are modulo 256.
pub(super) struct Credit {
    window: u8,
    sent: u8,
    read_by_peer: u8,
    /// Where the peer's next report will be.
    awaited_place: usize,
    reported: u8,
    next_place: usize,
}

impl Credit {
    pub(super) fn new(window: u8) -> Self {
        Self { window, sent: 0, read_by_peer: 0, awaited_place: 0, reported: 0, next_place: 0 }
    }

    /// Whether one more message may be sent. `report_at` reads a place.
    #[inline]
    pub(super) fn allows_send(&mut self, report_at: impl FnOnce(usize) -> u8) -> bool {
        if self.sent.wrapping_sub(self.read_by_peer) < self.window {
            return true;
        }
        let count = report_at(self.awaited_place);
        let is_new = (1..=self.window).contains(&count.wrapping_sub(self.read_by_peer));
        if is_new {
            (self.read_by_peer, self.awaited_place) = (count, (self.awaited_place + 1) % PLACES);
        }
        is_new
    }

    #[inline]
    pub(super) fn count_send(&mut self) {
        self.sent = self.sent.wrapping_add(1);
    }

    /// The place for a report, if one is due now that so many messages have been read.
    #[inline]
    pub(super) fn due_report(&self, read: u8) -> Option<usize> {
        (read.wrapping_sub(self.reported) >= self.window.div_ceil(2)).then_some(self.next_place)
    }

    pub(super) fn count_report(&mut self, read: u8) {
        (self.reported, self.next_place) = (read, (self.next_place + 1) % PLACES);
    }
}

#[test]
fn messages_keep_flowing_within_the_window_in_whatever_order_reports_land() {
    let mut random = fastrand::Rng::with_seed(1);
    for window in [1, 2, 5, 16, 32] {
        let (mut credit, mut places, mut under_way) = (Credit::new(window), [0; PLACES], Vec::new());
        let (mut sent, mut read) = (0_u32, 0_u32);
        for _ in 0..2000 {
            while credit.allows_send(|place| places[place]) {
                credit.count_send();
                sent += 1;
            }
            assert!(sent - read <= window.into());
            assert!(read < sent || !under_way.is_empty(), "a window of {window} is stuck at {sent}");
            if under_way.is_empty() || (read < sent && random.bool()) {
                read = random.u32(read + 1..=sent);
                if let Some(place) = credit.due_report(read as u8) {
                    credit.count_report(read as u8);
                    under_way.push((place, read as u8));
                }
            } else {
                let (place, count) = under_way.swap_remove(random.usize(..under_way.len()));
                places[place] = count;
            }
        }
    }
}
