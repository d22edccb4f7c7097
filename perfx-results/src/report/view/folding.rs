//! Reduces a call tree to the rows that are worth reading.
//!
//! Small nodes are left out. A chain of library functions that only pass the time on, such as a framework's
//! middleware, becomes one row.

use super::elements::Cell;

/// The least share of its root's time that earns a row, for the user's function and for a library's.
const MIN_OWN_SHARE: f64 = 0.01;
const MIN_LIBRARY_SHARE: f64 = 0.05;

pub const NOTE: &str = "small calls are left out, and chains of library calls are folded";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The function was asked for, so it always has a row.
    Traced,
    Own,
    Library,
}

pub trait TreeNode: Sized {
    fn name(&self) -> &str;
    fn wall_ns(&self) -> u64;
    fn self_ns(&self) -> u64;
    fn children(&self) -> &[Self];
}

/// One node, or a folded chain of them.
pub struct Row<'a, N> {
    pub depth: usize,
    /// For a chain, this is its outermost node.
    pub node: &'a N,
    pub role: Role,
    /// The number of nodes that the row stands for.
    pub length: usize,
    /// For a chain, this is all the time that it does not pass on.
    pub self_ns: u64,
}

impl<N: TreeNode> Row<'_, N> {
    pub fn is_chain(&self) -> bool {
        self.length > 1
    }

    pub fn name_cell(&self) -> Cell {
        let cell = match self.length {
            1 => Cell::code(self.node.name()),
            length => Cell::from(format!("… {length} library calls")),
        };
        Cell { depth: self.depth, is_muted: self.role == Role::Library, ..cell }
    }
}

/// A node that has a row or is part of one.
struct Kept<'a, N> {
    node: &'a N,
    role: Role,
    children: Vec<Self>,
}

impl<'a, N: TreeNode> Kept<'a, N> {
    /// Gives `None` if the node and all below it are too small.
    fn of(node: &'a N, root_ns: f64, role_of: &impl Fn(&N) -> Role) -> Option<Self> {
        let children: Vec<Self> =
            node.children().iter().filter_map(|child| Self::of(child, root_ns, role_of)).collect();
        let role = role_of(node);
        let min_share = match role {
            Role::Traced => 0.0,
            Role::Own => MIN_OWN_SHARE,
            Role::Library => MIN_LIBRARY_SHARE,
        };
        let is_kept = !children.is_empty() || node.wall_ns() as f64 >= min_share * root_ns;
        is_kept.then_some(Self { node, role, children })
    }

    /// Returns the one child to which a library's function passes nearly all its time.
    fn passes_on_to(&self, root_ns: f64) -> Option<&Self> {
        let [child] = &self.children[..] else { return None };
        let rest_ns = self.node.wall_ns().saturating_sub(child.node.wall_ns());
        (self.role == Role::Library && (rest_ns as f64) < MIN_LIBRARY_SHARE * root_ns).then_some(child)
    }

    fn add_rows(&self, depth: usize, root_ns: f64, rows: &mut Vec<Row<'a, N>>) {
        let mut length = 0;
        let mut after_chain = self;
        while let Some(child) = after_chain.passes_on_to(root_ns) {
            length += 1;
            after_chain = child;
        }
        let row = Row { depth, node: self.node, role: self.role, length: 1, self_ns: self.node.self_ns() };
        if length > 1 {
            let self_ns = self.node.wall_ns().saturating_sub(after_chain.node.wall_ns());
            rows.push(Row { length, self_ns, ..row });
            after_chain.add_rows(depth + 1, root_ns, rows);
        } else {
            rows.push(row);
            for child in &self.children {
                child.add_rows(depth + 1, root_ns, rows);
            }
        }
    }
}

/// Lists the rows of the trees, a parent before its children. A root always has a row of its own.
pub fn rows<N: TreeNode>(roots: &[N], role_of: impl Fn(&N) -> Role) -> Vec<Row<'_, N>> {
    let mut rows = Vec::new();
    for root in roots {
        let root_ns = root.wall_ns() as f64;
        if let Some(kept) = Kept::of(root, root_ns, &role_of) {
            Kept { role: Role::Traced, ..kept }.add_rows(0, root_ns, &mut rows);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Node(&'static str, u64, Vec<Node>);

    impl TreeNode for Node {
        fn name(&self) -> &str {
            self.0
        }

        fn wall_ns(&self) -> u64 {
            self.1
        }

        fn self_ns(&self) -> u64 {
            self.1 - self.2.iter().map(|child| child.1).sum::<u64>()
        }

        fn children(&self) -> &[Self] {
            &self.2
        }
    }

    #[test]
    fn only_library_functions_with_no_time_of_their_own_are_folded() {
        let view = Node("own", 500, vec![Node("own small", 9, vec![]), Node("traced", 1, vec![])]);
        let busy = Node("busy", 970, vec![Node("single", 510, vec![view])]);
        let chain = Node("outer", 990, vec![Node("small", 10, vec![]), Node("inner", 975, vec![busy])]);
        let roots = [Node("root", 1_000, vec![chain])];
        let role_of = |node: &Node| match node.0 {
            "traced" => Role::Traced,
            "own" | "own small" => Role::Own,
            _ => Role::Library,
        };
        let rows = rows(&roots, role_of);
        let found: Vec<_> = rows.iter().map(|row| (row.depth, row.node.0, row.length, row.self_ns)).collect();
        let expected = [
            (0, "root", 1, 10),
            (1, "outer", 2, 20),
            (2, "busy", 1, 460),
            (3, "single", 1, 10),
            (4, "own", 1, 490),
            (5, "traced", 1, 1),
        ];
        assert_eq!(found, expected);
    }
}
