//! Pages that wait together.

use fastrand::Rng;
use zerocopy::IntoBytes;

use super::{CALM, Weather, flush, pair, random_bytes, target};
use crate::Block;
use crate::memory::Cursor;
use crate::protocol::Step;
use crate::protocol::frame::Frame;
use crate::protocol::group::{MOST_MEMBERS, Member};
use crate::transport::Broken;

const SLOT: usize = 8 << 10;
const PAGES: usize = 400;

/// Some pages are too short for a group, and some gets land in rows.
#[test]
fn scattered_pages_arrive_whole_and_in_few_requests() {
    for seed in 0..10 {
        let rng = &mut Rng::with_seed(seed);
        let mut ends = pair(Weather { longest_fragment: 1 << rng.u32(12..20), ..Weather::random(rng) }, rng);
        let [source, mut put, mut got] =
            [random_bytes(PAGES * SLOT, rng), vec![0; PAGES * SLOT], vec![0; PAGES * SLOT]];
        for end in &mut ends {
            assert_eq!([end.region(source.clone()), end.region(put.clone())], [0, 1]);
        }
        let mut places = Vec::from_iter((0..PAGES).map(|page| page * SLOT));
        rng.shuffle(&mut places);
        let lens = Vec::from_iter(
            (0..PAGES).map(|page| if page % 150 == 149 { 8 } else { 2 * rng.usize(1024..4000) }),
        );
        let pages = || places.iter().zip(&lens).enumerate().map(|(page, (&to, &len))| (page * SLOT, to, len));

        for (from, to, len) in pages() {
            ends[0].put(ends[0].extent(0, Cursor::dense(from), len), target(1, Cursor::dense(to)));
            put[to..to + len].copy_from_slice(&source[from..from + len]);
        }
        flush(&mut ends);
        assert!(ends[1].contents(1) == put && ends[1].link.traffic().served < 20, "seed {seed}");

        for (from, to, len) in pages() {
            let (half, gap) = (len / 2, if rng.u8(..8) == 0 { 16 } else { 0 });
            let (at, _) = Block::new(to, half).rows(2, half + gap).cursor().unwrap();
            ends[0]
                .submit(Step::Get { from: target(0, Cursor::dense(from)), into: ends[0].extent(1, at, len) });
            got[to..][..half].copy_from_slice(&source[from..][..half]);
            got[to + half + gap..][..half].copy_from_slice(&source[from + half..][..half]);
        }
        flush(&mut ends);
        assert!(ends[0].contents(1) == got, "seed {seed}");
    }
}

#[test]
fn a_bad_list_of_puts_moves_nothing() {
    let member =
        |region: u64, offset: u64| Member { region: region.into(), offset: offset.into(), len: 8.into() };
    let lists = [
        Vec::new(),
        member(0, 0).as_bytes()[1..].to_vec(),
        [member(0, 0), member(0, 9)].as_bytes().to_vec(),
        [member(0, 0), member(1, 0)].as_bytes().to_vec(),
        member(0, 0).as_bytes().repeat(MOST_MEMBERS + 1),
    ];
    for list in lists {
        let ([mut victim, _], mut bytes) = (pair(CALM, &mut Rng::with_seed(1)), Vec::new());
        victim.region(vec![0; 16]);
        Frame::Puts { len: list.len() }.encode(&mut bytes);
        victim.incoming.lock().extend([&bytes[..], &list, &[1; 16]].concat());
        let broken = (0..10_000).find_map(|_| victim.serve().err());
        assert!(matches!(broken, Some(Broken::Violation(_))) && victim.contents(0) == [0; 16], "{broken:?}");
    }
}
