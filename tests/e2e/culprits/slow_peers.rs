//! The peer that makes the slow calls slow is named: a database, one HTTP server of three, or a file.

use super::cases::Expected::SlowPeer;
use super::cases::{Case, check_cases};
use super::shop::Peer::{Journal, Postgres, PostgresByUnixSocket, SlowSupplier, SlowSupplierOverTls};
use super::shop::{FASTAPI_ON_ASYNCIO, FASTAPI_ON_UVLOOP, FLASK, Shop};
use crate::findings::cases::{HOOK, WATCH};

const PSYCOPG: &str = "culprits/psycopg_queries.py";
const SUPPLIERS: &str = "culprits/suppliers.py";

const AWAITED_QUERY: Case =
    Case::fault("culprits/asyncpg_queries.py", "await_slow_query", SlowPeer(Postgres));
const AWAITED_PRICE: Case = Case::fault(SUPPLIERS, "await_rare_price", SlowPeer(SlowSupplier));
const QUICK_QUERY: Case = Case::healthy("await_all_rows");
const QUICK_PRICE: Case = Case::healthy("await_common_price");

#[test]
fn a_slow_query_is_named_under_psycopg() {
    let by_tcp = Case::fault(PSYCOPG, "query_slowly", SlowPeer(Postgres));
    let by_unix_socket = Case::fault(PSYCOPG, "query_locally", SlowPeer(PostgresByUnixSocket));
    let quick = Case::healthy("query_quickly");
    let usual = [(by_tcp, WATCH), (by_unix_socket, HOOK)];
    check_cases(
        &mut Shop::start(FLASK, "psycopg_queries", "postgres"),
        &[by_tcp, by_unix_socket, quick],
        &usual,
    );
}

#[test]
fn one_slow_http_peer_of_three_is_named() {
    let always = Case::fault(SUPPLIERS, "price_rare_item", SlowPeer(SlowSupplier));
    let tail = Case { function: "price_any_item", orders: 32, ..always };
    let over_tls = Case::fault(SUPPLIERS, "price_over_tls", SlowPeer(SlowSupplierOverTls));
    let quick = Case::healthy("price_common_item");
    let usual = [(over_tls, HOOK)];
    check_cases(&mut Shop::start(FLASK, "suppliers", "suppliers"), &[always, tail, over_tls, quick], &usual);
}

#[test]
fn an_awaited_peer_is_named_on_asyncio() {
    let mut shop = Shop::start(FASTAPI_ON_ASYNCIO, "asyncpg_queries suppliers", "postgres suppliers");
    let usual = [(AWAITED_PRICE, HOOK)];
    check_cases(&mut shop, &[AWAITED_QUERY, AWAITED_PRICE, QUICK_QUERY, QUICK_PRICE], &usual);
}

#[test]
fn an_awaited_peer_is_named_on_uvloop() {
    let mut shop = Shop::start(FASTAPI_ON_UVLOOP, "asyncpg_queries suppliers", "postgres suppliers");
    let usual = [(AWAITED_QUERY, WATCH)];
    check_cases(&mut shop, &[AWAITED_QUERY, AWAITED_PRICE, QUICK_QUERY, QUICK_PRICE], &usual);
}

#[test]
fn a_file_that_is_waited_for_is_named() {
    let direct = Case::fault("culprits/journal.py", "write_through", SlowPeer(Journal));
    let buffered = Case::healthy("buffer_entry");
    check_cases(&mut Shop::start(FLASK, "journal", ""), &[direct, buffered], &[(direct, WATCH)]);
}
