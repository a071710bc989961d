//! What the engine knows of a table.

use super::{Query, Rows, Scheme};
use crate::answer::ToolError;
use crate::text::suggest;

pub const NODE: &str = "node";

/// In a merge the field `label.role` is the node's label `role`.
pub fn label_key(field: &str) -> Option<&str> {
    field.split_once('.').filter(|(start, _)| start.eq_ignore_ascii_case("label")).map(|(_, key)| key)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    Integer,
    Number,
    Text,
    /// Text such as a sysctl's value. Where it is one or more numbers, it compares as numbers.
    Setting,
    Version(Scheme),
    /// A version in the order of the package manager that this other field names.
    PackageVersion {
        manager: &'static str,
    },
    /// An IP address, which may have a prefix length.
    Address,
    /// An IP address, or else the path of a Unix socket.
    SocketAddress,
    /// Text that is a version in one row and a number or a word in the next, so that no order of it is right.
    Unordered {
        /// What to ask in place of a comparison.
        instead: &'static str,
    },
    /// A time in the form of RFC 3339.
    Time,
    /// Text from a known list, so that a misspelt value is an error and not an empty answer.
    Choice(&'static [&'static str]),
    /// A choice whose values have an order: the greatest, which is the worst, is first.
    Scale(&'static [&'static str]),
}

impl Kind {
    /// Whether it is text that has an order or an equality of its own.
    pub(super) fn is_typed_text(self) -> bool {
        self.is_address() || matches!(self, Self::Setting | Self::Version(_) | Self::PackageVersion { .. })
    }

    pub(super) fn is_address(self) -> bool {
        matches!(self, Self::Address | Self::SocketAddress)
    }
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    pub is_list: bool,
    /// The field is returned when the query names no fields.
    pub is_lean: bool,
    /// The field needs a read of its own, so it is asked for as late, and for as few rows, as the query allows.
    pub is_costly: bool,
}

impl Field {
    /// Fails if the field's values have no order, which `<`, `sort`, `min` and their like need.
    pub(super) fn require_order(&self) -> Result<(), String> {
        let Kind::Unordered { instead } = self.kind else { return Ok(()) };
        Err(format!("`{}` holds versions, numbers and words, which have no one order; {instead}", self.name))
    }
}

/// One step of a table's default order.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Ascending(&'static str),
    Descending(&'static str),
    /// These values in this order. All others, and absent ones, go where `*` is, or else last.
    Ranked(&'static str, &'static [&'static str]),
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub fields: Vec<Field>,
    pub default_order: &'static [Order],
    /// Fields that tell rows apart. They break ties, so pages do not overlap.
    pub identity: &'static [&'static str],
    /// The table is a merge. Its first field is then [`NODE`], which breaks ties before the identity does.
    pub spans_nodes: bool,
}

impl Schema {
    /// The schema for a merge. The node's name is its first field, and the labels that the query names are its last. A
    /// field of the table's own that is called `node` becomes `member`.
    pub fn across_nodes(mut self, query: &Query) -> Self {
        self.fields.iter_mut().filter(|field| field.name == NODE).for_each(|field| field.name = "member".into());
        let field =
            |name: &str, kind, is_lean| Field { name: name.into(), kind, is_list: false, is_lean, is_costly: false };
        self.fields.insert(0, field(NODE, Kind::Text, true));
        for name in query.field_names().filter(|name| label_key(name).is_some()) {
            if self.position(name).is_none() {
                // A label such as a rack's number compares as a number.
                self.fields.push(field(name, Kind::Setting, false));
            }
        }
        Self { spans_nodes: true, ..self }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name.eq_ignore_ascii_case(name))
    }

    /// The field's kind, with the scheme of this row's own package manager.
    pub(super) fn kind_in(&self, rows: &dyn Rows, row: usize, field: usize) -> Kind {
        let Kind::PackageVersion { manager } = self.fields[field].kind else { return self.fields[field].kind };
        let manager = self.position(manager).and_then(|field| rows.cell(row, field)).unwrap_or_default();
        Kind::Version(Scheme::of_manager(manager.as_str()))
    }

    pub(super) fn find(&self, name: &str) -> Result<usize, ToolError> {
        let names = self.fields.iter().map(|field| field.name.as_str());
        self.position(name).ok_or_else(|| ToolError(suggest::unknown("field", name, names)))
    }
}
