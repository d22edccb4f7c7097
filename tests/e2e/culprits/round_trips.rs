//! A query in a loop is named with its line, its peer and its count. A batch or a stream is not accused.

use super::cases::Expected::{EstimatedLoop, Loop, NoLoop, Stream};
use super::cases::{Case, check_cases};
use super::shop::Peer::{Postgres, Redis, Sqlite};
use super::shop::{DJANGO, FASTAPI_ON_ASYNCIO, FASTAPI_ON_UVLOOP, FLASK, Shop};
use crate::findings::cases::{HOOK, WATCH};
use crate::findings::faults::View;
use crate::findings::service::WebApp;

const BOOKS: u32 = 100;
/// A line of a template, a worker thread or a coroutine is known only from samples, which take more calls to gather.
const SAMPLED_ORDERS: u32 = 15;

const LAZY: Case = Case::fault("culprits/sqlalchemy_orm.py", "load_lazily", Loop(Postgres, BOOKS));
const EAGER: Case = Case::healthy("load_eagerly");

#[test]
fn a_query_in_a_loop_is_named_in_djangos_orm() {
    let each = Case::fault("culprits/django_orm.py", "query_each_author", Loop(Postgres, BOOKS));
    let joined = Case::healthy("join_authors");
    let mut shop = Shop::start(DJANGO, "django_orm", "postgres");
    check_cases(&mut shop, &[each, joined], &[(each, WATCH), (joined, HOOK)]);
}

#[test]
fn a_query_in_a_loop_is_named_in_a_django_template_on_sqlite() {
    let mut shop = Shop::start(DJANGO, "django_orm", "");
    // The count is that of the line which renders the template, so it has the query for the list too.
    let each = Case::fault("templates/django_books.html", "render_each_author", Loop(Sqlite, BOOKS + 1));
    Case { orders: SAMPLED_ORDERS, ..each }.check(&mut shop, HOOK);
    Case::healthy("render_joined_authors").check(&mut shop, HOOK);
}

#[test]
fn a_query_in_a_loop_is_named_in_sqlalchemy() {
    let mut shop = Shop::start(FLASK, "sqlalchemy_orm", "postgres");
    check_cases(&mut shop, &[LAZY, EAGER], &[(LAZY, HOOK)]);
}

#[test]
fn a_query_in_a_loop_is_named_in_a_sync_endpoint_of_fastapi() {
    let app = WebApp { route: "/orders/{id}", view: View::Blocking, ..FASTAPI_ON_ASYNCIO };
    let lazy = Case { orders: SAMPLED_ORDERS, expected: EstimatedLoop(Postgres, BOOKS), ..LAZY };
    let mut shop = Shop::start(app, "sqlalchemy_orm", "postgres");
    check_cases(&mut shop, &[lazy, EAGER], &[(lazy, WATCH)]);
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn an_awaited_query_in_a_loop_is_named() {
    let each = Case::fault("culprits/asyncpg_queries.py", "await_each_row", EstimatedLoop(Postgres, 300));
    let each = Case { orders: SAMPLED_ORDERS, ..each };
    let all = Case::healthy("await_all_rows");
    for app in [FASTAPI_ON_ASYNCIO, FASTAPI_ON_UVLOOP] {
        let mut shop = Shop::start(app, "asyncpg_queries", "postgres");
        check_cases(&mut shop, &[each, all], &[(each, WATCH), (each, HOOK)]);
    }
}

#[test]
fn a_redis_command_in_a_loop_is_named_and_a_pipeline_is_not() {
    let each = Case::fault("culprits/redis_commands.py", "get_each_key", Loop(Redis, 300));
    let pipeline = Case::healthy("get_in_a_pipeline");
    let mut shop = Shop::start(FLASK, "redis_commands", "redis");
    check_cases(&mut shop, &[each, pipeline], &[(each, WATCH), (pipeline, WATCH)]);
}

#[test]
fn a_streamed_result_is_not_accused() {
    let reply = Case { expected: Stream(1), ..Case::healthy("stream_one_reply") };
    let cursor = Case::healthy("stream_from_a_cursor");
    let export = Case { orders: 5, expected: NoLoop, ..Case::healthy("export_from_a_cursor") };
    let mut shop = Shop::start(FLASK, "psycopg_queries", "postgres");
    check_cases(&mut shop, &[reply, cursor, export], &[(reply, WATCH), (export, HOOK)]);
}
