//! The round trips of queries that are not pipelined equal the server's own count.

use perfx_tests::tracer::Tracer;
use serde_json::json;

use super::shop::{FASTAPI_ON_ASYNCIO, FASTAPI_ON_UVLOOP, FLASK, Shop};
use crate::findings::cases::{HOOK, WATCH};
use crate::support::json::number;

/// The function makes as many queries as its order's number.
const ORDERS: u32 = 40;

/// Traces one function of a module, and compares it with the count that a function of servers.py gives.
fn check(shop: &mut Shop, engine: &str, selector: &str, server_count: &str) {
    let (_, function) = selector.split_once('.').unwrap();
    shop.warm_up(function);
    let arguments = format!("--engine {engine} --func planted.culprits.{selector}");
    let tracer = Tracer::attach(shop.service.pid, &arguments);
    let before = number(&shop.servers.call(server_count));
    shop.order(function, ORDERS);
    let served = number(&shop.servers.call(server_count)) - before;
    let result = tracer.stop().json();

    let round_trips = &result["functions"][0]["metrics"]["round_trips"];
    assert_eq!(round_trips["total"].as_f64(), Some(served), "{selector} under {engine}: {round_trips}");
    let spread = json!([round_trips["count"], round_trips["min"], round_trips["max"]]);
    assert_eq!(spread, json!([ORDERS, 0, ORDERS - 1]), "{selector} under {engine}");
}

#[test]
fn blocking_round_trips_equal_the_servers_counts() {
    let mut shop = Shop::start(FLASK, "psycopg_queries redis_commands", "postgres redis");
    for engine in [WATCH, HOOK] {
        check(&mut shop, engine, "psycopg_queries.query_some_books", "postgres_statements");
        check(&mut shop, engine, "redis_commands.get_some_keys", "redis_commands");
    }
}

#[test]
fn awaited_round_trips_equal_the_servers_count() {
    for app in [FASTAPI_ON_ASYNCIO, FASTAPI_ON_UVLOOP] {
        let mut shop = Shop::start(app, "asyncpg_queries", "postgres");
        check(&mut shop, HOOK, "asyncpg_queries.await_some_books", "postgres_statements");
    }
}
