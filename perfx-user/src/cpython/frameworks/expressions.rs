//! Lists what is read from each call of an entry point.

use super::entry_points::{EntryPoint, Failure};

/// What an expression's value means. Its number labels the value on its way from the helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Method,
    Key,
    Outcome,
    ConnectionType,
    OwnRouter,
    FirstRouter,
}

impl Role {
    pub const COUNT: usize = 6;
}

impl EntryPoint {
    /// Returns the row's expressions. Of those with the same role, the first that has a value counts.
    pub fn expressions(&self) -> Vec<(Role, &'static str)> {
        let mut all = Vec::new();
        all.extend(self.method.iter().map(|&text| (Role::Method, text)));
        all.extend(self.key.iter().map(|&text| (Role::Key, text)));
        if let Some(Failure::Status(text) | Failure::Equals(text, _)) = self.failure {
            all.push((Role::Outcome, text));
        }
        if let Some(text) = self.connection_type {
            all.push((Role::ConnectionType, text));
        }
        if let Some([own, first]) = self.routers {
            all.extend([(Role::OwnRouter, own), (Role::FirstRouter, first)]);
        }
        all
    }
}
