//! The elements that a view is made of, such as sections, tables and charts. They do not depend on the types
//! in `model`, and are all that the console, Markdown and HTML formats see.

mod axis;
mod chart;
mod fact;
mod findings;
mod flame_graph;
mod section;
mod table;
mod text;
mod timeline;
mod visibility;

pub use self::axis::{Axis, position_percent};
pub use self::chart::{Bar, Chart};
pub use self::fact::{Fact, FactKind};
pub use self::findings::{FindingList, ListedFinding};
pub use self::flame_graph::{FlameBox, FlameGraph, Placement};
pub use self::section::{Block, Card, Headline, HistogramBin, Section, View};
pub use self::table::{Cell, Column, ColumnKind, Row, Table, TableBuilder};
pub use self::text::Text;
pub use self::timeline::{Interval, Timeline};
pub use self::visibility::{Limit, Visibility};
