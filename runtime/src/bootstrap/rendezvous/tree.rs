//! The tree along which the roster of a large job is handed on.

/// Up to so many ranks get the roster straight from rank 0.
const SMALL_JOB: usize = 64;

pub(super) fn is_used_for(size: usize) -> bool {
    size > SMALL_JOB
}

/// The ranks to which `rank` sends the roster, in that order.
///
/// A rank answers for a run of ranks that begins with itself, so most of the tree's edges stay within a host. It splits
/// the rest between two children. The first is served sooner, and so takes the larger part.
pub(super) fn roster_children(rank: usize, size: usize) -> Vec<usize> {
    let mut run = 0..size;
    while run.contains(&rank) {
        let first = run.start + 1;
        let second = run.end - (run.end - first) / 3;
        if rank == run.start {
            return [first, second].into_iter().filter(|&child| child < run.end).collect();
        }
        run = if rank < second { first..second } else { second..run.end };
    }
    Vec::new()
}

#[test]
fn the_roster_reaches_each_rank_once_in_few_steps() {
    for size in [1, 2, 3, 4, 65, 1000, 16_384] {
        let mut depths = vec![None; size];
        depths[0] = Some(0);
        for rank in 0..size {
            let depth = depths[rank].expect("a parent");
            assert!(depth <= 2 * size.ilog2());
            for child in roster_children(rank, size) {
                assert_eq!(depths[child].replace(depth + 1), None);
            }
        }
    }
}
