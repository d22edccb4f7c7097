//! A group's key is a route's template, and never a part of a request. The number of groups is bounded.

use perfx_tests::python::Python;
use serde_json::{Value, json};

use super::cases::{HOOK, WATCH};
use super::service::{DJANGO, FASTAPI, FLASK, Service, WebApp, entry_point, group, group_counts};
use crate::support::json::{contains_text, items, number};

const MAX_GROUPS: usize = 200;

/// Traces these requests under `hook`, and returns each group's calls and errors.
fn counts_for(app: WebApp, requests: &[&str]) -> Value {
    let mut service = Service::web(&Python::conda(13), app);
    let (result, _) = service.trace(HOOK, &format!("client.request_all({requests:?})"));
    group_counts(&result)
}

#[test]
fn a_django_key_has_the_prefix_of_an_include_and_the_pattern_of_a_re_path() {
    let requests =
        ["GET /shops/north/items/1", "GET /shops/south/items/2", "GET /archive/2020", "PUT /unavailable"];
    let mut counts = counts_for(DJANGO, &requests);
    let groups = counts.as_object_mut().unwrap();
    let pattern =
        groups.keys().find(|key| key.starts_with("GET /") && key.contains("archive/(?P<year>")).cloned();
    assert_eq!(groups.remove(&pattern.expect("no key has the pattern")), Some(json!([1, 0])));
    assert_eq!(counts, json!({"GET /shops/<shop>/items/<int:item>": [2, 0], "PUT /unavailable": [1, 1]}));
}

#[test]
fn a_flask_key_has_the_prefix_of_a_blueprint() {
    let counts =
        counts_for(FLASK, &["GET /shops/north/items/1", "HEAD /shops/south/items/2", "GET /unavailable"]);
    let expected = json!({
        "GET /shops/<shop>/items/<int:item>": [1, 0],
        "HEAD /shops/<shop>/items/<int:item>": [1, 0],
        "GET /unavailable": [1, 1],
    });
    assert_eq!(counts, expected);
}

/// Starlette keeps a mount's prefix only as a part of the URL, so the key lacks it.
#[test]
fn a_fastapi_key_has_the_prefix_of_a_router_and_a_mounted_application_counts_once() {
    let counts =
        counts_for(FASTAPI, &["GET /shops/north/items/1", "GET /admin/reports/1", "GET /admin/reports/2"]);
    assert_eq!(counts, json!({"GET /shops/{shop}/items/{item}": [1, 0], "GET /reports/{report}": [2, 0]}));
}

#[test]
fn a_mounted_application_behind_a_middleware_that_starts_a_task_counts_once() {
    let command =
        "uvicorn --fd {fd} --log-level error --factory planted.fastapi_app:app_with_http_middleware";
    let counts = counts_for(WebApp { command, ..FASTAPI }, &["GET /admin/reports/1", "GET /health"]);
    assert_eq!(counts, json!({"GET /health": [1, 0], "GET /reports/{report}": [1, 0]}));
}

/// Sends 1,000 requests whose paths, queries or methods have a word that must not reach the result.
fn assert_keeps_no_secret(service: &mut Service, engine: &str) {
    let requests = (0..250_u8).flat_map(|index| {
        let letters: String =
            [index / 26, index % 26].map(|letter| char::from(b'A' + letter)).iter().collect();
        [
            format!("GET /users/hunter{index}"),
            format!("GET /users/{index}?token=hunter{index}"),
            format!("GET /hunter/{index}"),
            format!("HUNTER{letters} /users/hunter{letters}"),
        ]
    });
    let expression = format!("client.request_all({:?})", requests.collect::<Vec<_>>());
    let (result, _) = service.trace(engine, &expression);

    let text = result.to_string().to_lowercase();
    let leak = text.find("hunter").map(|start| text[start..].chars().take(60).collect::<String>());
    assert_eq!(leak, None, "a part of a request is in the result");
    assert_eq!(entry_point(&result)["calls"], 1000);
    if engine == HOOK {
        let groups = items(&entry_point(&result)["groups"]);
        assert!(groups.len() <= 3, "the methods have made groups");
        let users = groups.iter().find(|group| contains_text(&group["key"], "GET /users/"));
        assert_eq!(users.expect("the route has no group")["calls"], 500);
    }
}

#[test]
fn no_path_query_or_odd_method_reaches_the_result_from_django() {
    let mut service = Service::web(&Python::conda(13), DJANGO);
    assert_keeps_no_secret(&mut service, HOOK);
    assert_keeps_no_secret(&mut service, WATCH);
}

#[test]
fn no_path_query_or_odd_method_reaches_the_result_from_flask_or_fastapi() {
    for app in [FLASK, FASTAPI] {
        assert_keeps_no_secret(&mut Service::web(&Python::conda(11), app), HOOK);
    }
}

#[test]
fn the_routes_beyond_two_hundred_share_one_group() {
    let mut service = Service::web(&Python::conda(13), FLASK);
    let (result, _) =
        service.trace(HOOK, "client.request_all([f'GET /pages/{page}' for page in range(250)] * 2)");

    let groups = items(&entry_point(&result)["groups"]);
    assert!((MAX_GROUPS..=MAX_GROUPS + 1).contains(&groups.len()), "there are {} groups", groups.len());
    let named: Vec<&Value> = groups.iter().filter(|group| group["key"] != "(other)").collect();
    assert!(named.iter().all(|group| group["calls"] == 2), "a route's calls are split between groups");
    assert_eq!(number(&group(&result, "(other)")["calls"]) as usize, 500 - 2 * named.len());
}
