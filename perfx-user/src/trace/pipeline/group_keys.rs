//! Works out the route or the task of an entry point's call, from the values that the helper has read or else from
//! the call's stacks.

use perfx_common::calls::{CallEvent, flag};
use perfx_common::hook::value_kind;
use perfx_common::telemetry::marks::TextHeader;
use perfx_results::model::group::CallGroup;

use super::fast_map::FastMap;
use super::records;
use crate::cpython::frameworks::{EntryPoint, Failure, Protocol, Role};

/// A client can send any method, so only these are told apart.
const METHODS: [&str; 9] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "CONNECT", "TRACE"];
const OTHER_METHOD: &str = "OTHER";
/// The key of the calls that serve a websocket or the application's lifespan.
const CONNECTION: &str = "(not a request)";
const SWITCHING_PROTOCOLS: i64 = 101;
const FIRST_FAILED_STATUS: i64 = 500;
/// The table starts again when this many threads have values whose calls have been lost.
const MAX_THREADS: usize = 1_024;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Value {
    Text(String),
    Integer(i64),
    Address(u64),
}

/// The first value of each [`Role`] in one call.
#[derive(Default)]
pub struct Values([Option<Value>; Role::COUNT]);

impl Values {
    fn text(&self, role: Role) -> Option<&str> {
        match &self.0[role as usize] {
            Some(Value::Text(text)) => Some(text),
            _ => None,
        }
    }

    /// Returns whether the call serves a connection that is no request.
    pub fn is_connection(&self) -> bool {
        self.text(Role::ConnectionType).is_some_and(|kind| kind != "http")
            || self.0[Role::Outcome as usize] == Some(Value::Integer(SWITCHING_PROTOCOLS))
    }

    /// Returns whether the call is of an application that is mounted in another.
    fn is_mounted(&self) -> bool {
        matches!([Role::OwnRouter, Role::FirstRouter].map(|role| &self.0[role as usize]), [Some(own), Some(first)] if own != first)
    }
}

/// The values that have arrived ahead of their calls, by process and thread.
#[derive(Default)]
pub struct PendingValues(FastMap<(u64, u32), Values>);

impl PendingValues {
    pub fn add(&mut self, record: &[u8]) -> Option<()> {
        let (TextHeader { header, detail }, text) = records::parse_text(record)?;
        let role = (detail >> 8) as usize;
        let is_router = [Role::OwnRouter as usize, Role::FirstRouter as usize].contains(&role);
        let value = match detail as u8 {
            value_kind::INTEGER => Value::Integer(i64::from_le_bytes(text.try_into().ok()?)),
            value_kind::ADDRESS if is_router => Value::Address(u64::from_le_bytes(text.try_into().ok()?)),
            value_kind::ADDRESS => return None,
            _ => Value::Text(String::from_utf8_lossy(text).into_owned()),
        };
        if self.0.len() >= MAX_THREADS {
            self.0.clear();
        }
        let values = self.0.entry((header.process, header.thread)).or_default();
        values.0.get_mut(role)?.get_or_insert(value);
        Some(())
    }

    pub fn take(&mut self, call: &CallEvent) -> Values {
        self.0.remove(&(call.process, call.thread)).unwrap_or_default()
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
    pub fn of(row: &EntryPoint, call: &CallEvent, values: Option<&Values>, view: Option<&str>) -> Self {
        let has_failed = has_failed(row, call, values);
        let is_nested = call.has(flag::RECURSIVE) || values.is_some_and(Values::is_mounted);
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

fn has_failed(row: &EntryPoint, call: &CallEvent, values: Option<&Values>) -> Option<bool> {
    let Some(failure) = row.failure.filter(|_| !call.has(flag::RAISED)) else {
        return Some(call.has(flag::RAISED));
    };
    match (failure, values?.0[Role::Outcome as usize].as_ref()?) {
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
        let values =
            Values([Some(text(method)), route.map(text), status.map(Value::Integer), None, None, None]);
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
