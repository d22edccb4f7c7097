//! A wait for a lock, for the GIL or for another process names who held the call up.

use super::cases::Expected::{Process, Thread};
use super::cases::{Case, check_cases};
use super::shop::{FLASK, Shop};
use crate::findings::cases::{HOOK, WATCH};

const FILE: &str = "culprits/holders.py";

#[test]
fn the_thread_or_the_process_that_holds_a_request_up_is_named() {
    let refresher = Thread { code: "lock_holder", name: "refresher", function: "refresh_catalog" };
    let indexer = Thread { code: "gil_holder", name: "indexer", function: "build_index" };
    let lock = Case::fault(FILE, "read_in_long_refresh", refresher);
    let lock_and_child = Case::fault(FILE, "read_in_refresh_by_child", refresher);
    let gil = Case { orders: 4, ..Case::fault(FILE, "poll_beside_indexer", indexer) };
    let child = Case::fault(FILE, "run_slow_child", Process("sleep"));
    let worker = Case::fault(FILE, "submit_slow_job", Process("python"));
    let healthy =
        ["read_in_short_refresh", "poll_alone", "run_quick_child", "submit_quick_job"].map(Case::healthy);
    let cases = [&[lock, lock_and_child, gil, child, worker][..], &healthy].concat();
    let usual = [
        (lock, WATCH),
        (lock_and_child, HOOK),
        (gil, HOOK),
        (child, HOOK),
        (worker, WATCH),
        (healthy[0], HOOK),
    ];
    check_cases(&mut Shop::start(FLASK, "holders", ""), &cases, &usual);
}
