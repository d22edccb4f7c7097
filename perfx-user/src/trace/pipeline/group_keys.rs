//! Works out the route or the task of an entry point's call, from the values that the helper has read or else from
//! the call's stacks.

use perfx_common::calls::{CallEvent, flag};
use perfx_results::model::group::CallGroup;

use super::values::{CallValues, Value};
use crate::cpython::frameworks::{EntryPoint, Failure, Protocol, Role};

/// A client can send any method, so only these are told apart.
const METHODS: [&str; 9] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];
const OTHER_METHOD: &str = "OTHER";
/// The key of the calls that serve a websocket or the application's lifespan.
const CONNECTION: &str = "(not a request)";
const SWITCHING_PROTOCOLS: i64 = 101;
const FIRST_FAILED_STATUS: i64 = 500;

/// These methods say what an entry point's own expressions have found.
impl CallValues {
    fn text(&self, role: Role) -> Option<&str> {
        match self.of_role(role)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns whether the call serves a connection that is no request.
    pub fn is_connection(&self) -> bool {
        self.text(Role::ConnectionType).is_some_and(|kind| kind != "http")
            || self.of_role(Role::Outcome) == Some(&Value::Integer(SWITCHING_PROTOCOLS))
    }

    /// Returns whether the call is of an application that is mounted in another.
    fn is_mounted(&self) -> bool {
        let routers = [Role::OwnRouter, Role::FirstRouter].map(|role| self.of_role(role));
        matches!(routers, [Some(own), Some(first)] if own != first)
    }
}

/// The group of one call.
#[derive(Debug, PartialEq, Eq)]
pub struct GroupLabel {
    pub key: String,
    /// Whether the key is from the call's stacks.
    pub is_estimate: bool,
    /// This is `None` if the framework catches exceptions, and the outcome could not be read.
    pub has_failed: Option<bool>,
    /// Whether the call serves a request that an outer call of the same function has too.
    pub is_nested: bool,
}

impl GroupLabel {
    /// Labels a call by the `values` that the helper has read, or by its `view` if the row has no key to read or
    /// there is no helper.
    pub fn of(row: &EntryPoint, call: &CallEvent, values: Option<&CallValues>, view: Option<&str>) -> Self {
        let has_failed = has_failed(row, call, values);
        let is_nested = call.has(flag::RECURSIVE) || values.is_some_and(CallValues::is_mounted);
        let Some(values) = values.filter(|_| !row.key.is_empty()) else {
            return Self {
                key: view.unwrap_or(CallGroup::UNKNOWN).to_owned(),
                is_estimate: true,
                has_failed,
                is_nested,
            };
        };
        let key = match values.text(Role::Key) {
            None => CallGroup::UNKNOWN.to_owned(),
            Some(name) if row.protocol == Protocol::TaskQueue => name.to_owned(),
            Some(template) => {
                let method = values.text(Role::Method).filter(|method| METHODS.contains(method));
                let template = template.strip_prefix('^').unwrap_or(template);
                let slash = if template.starts_with('/') { "" } else { "/" };
                [method.unwrap_or(OTHER_METHOD), " ", slash, template].concat()
            }
        };
        Self { key, is_estimate: false, has_failed, is_nested }
    }

    pub fn of_connection() -> Self {
        Self { key: CONNECTION.to_owned(), is_estimate: false, has_failed: None, is_nested: false }
    }

    pub fn is_connection(key: &str) -> bool {
        key == CONNECTION
    }

    /// Returns whether the key names one route, view or task.
    pub fn is_named(&self) -> bool {
        !self.key.starts_with('(')
    }

    /// Splits the exact key of a request into its method and its route. The method is `None` if it is not a
    /// standard one.
    pub fn method_and_route(&self) -> Option<(Option<&str>, &str)> {
        let (method, route) = self.key.split_once(' ')?;
        Some(((method != OTHER_METHOD).then_some(method), route))
    }
}

fn has_failed(row: &EntryPoint, call: &CallEvent, values: Option<&CallValues>) -> Option<bool> {
    let Some(failure) = row.failure.filter(|_| !call.has(flag::RAISED)) else {
        return Some(call.has(flag::RAISED));
    };
    match (failure, values?.of_role(Role::Outcome)?) {
        (Failure::Status(_), Value::Integer(status)) => Some(*status >= FIRST_FAILED_STATUS),
        (Failure::Equals(_, failed), Value::Text(outcome)) => Some(outcome == failed),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(method: &str, route: Option<&str>, status: Option<i64>) -> (String, Option<bool>) {
        let django = EntryPoint::of_code("/env/django/core/handlers/wsgi.py", "__call__").unwrap();
        let text = |text: &str| Value::Text(text.to_owned());
        let by_role =
            [Some(text(method)), route.map(text), status.map(Value::Integer)].into_iter().enumerate();
        let values = by_role.filter_map(|(role, value)| Some((role, value?))).collect();
        let values = CallValues { values, exception: None };
        let label = GroupLabel::of(django, &CallEvent::default(), Some(&values), Some("views.guess"));
        (label.key, label.has_failed)
    }

    #[test]
    fn a_key_has_a_known_method_and_the_template_and_a_status_from_500_is_a_failure() {
        assert_eq!(
            label("GET", Some("orders/<int:id>"), Some(404)),
            ("GET /orders/<int:id>".into(), Some(false))
        );
        assert_eq!(label("X-1234", Some("^old/$"), Some(503)), ("OTHER /old/$".into(), Some(true)));
        assert_eq!(label("GET", None, None), ("(unknown)".into(), None));
    }
}
