//! The query arguments, checked against a table's schema before anything is read.

use std::borrow::Cow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::comparable::VersionRanking;
use super::condition::Condition;
use super::group::{Aggregate, Grouping};
use super::schema::label_key;
use super::{Kind, NODE, Order, Schema};
use crate::answer::ToolError;
use crate::text::suggest::excerpt;

const MAX_CONDITIONS: usize = 32;
const MAX_PATTERNS: usize = 8;
const MAX_NAMES: usize = 128;

// This type has no doc comments, since they would be repeated in every table tool's schema. The server's instructions
// explain the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("additionalProperties" = false))]
pub struct Query {
    #[serde(rename = "where", skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sort: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub group_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    pub offset: usize,
}

impl Query {
    pub const NAMES: [&str; 6] = ["where", "sort", "fields", "group_by", "limit", "offset"];

    pub fn has_regex(&self) -> bool {
        self.conditions.iter().any(|text| Condition::is_pattern(text))
    }

    /// Whether `fields` has this name, and nothing filters, sorts or groups by it.
    pub fn only_returns(&self, name: &str) -> bool {
        let returned = self.fields.iter().flat_map(|list| list.split(',')).filter(|each| each.trim() == name).count();
        returned > 0 && returned == self.field_names().filter(|each| *each == name).count()
    }

    /// Whether it names this field, or asks for all. A plan knows better, but takes a worker to make.
    pub fn may_use(&self, name: &str) -> bool {
        let wants_all = self.fields.iter().flat_map(|list| list.split(',')).any(|each| each.trim() == "*");
        wants_all || self.field_names().any(|each| each.eq_ignore_ascii_case(name))
    }

    /// Every name that the query uses as a field. This is for a table whose fields cannot all be known beforehand.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        let listed = self.fields.iter().chain(&self.group_by).chain([&self.sort]).flat_map(|list| list.split(','));
        let listed = listed.map(|name| direction(name.trim()).0).map(|name| {
            let call = name.strip_suffix(')').and_then(|call| call.split_once('('));
            call.filter(|(function, _)| !function.contains('.')).map_or(name, |(_, inner)| inner.trim())
        });
        let tested = self.conditions.iter().filter_map(|text| text.trim().split([' ', '=', '!', '<', '>', '~']).next());
        listed.chain(tested).filter(|name| !matches!(*name, "" | "*")).take(3 * MAX_NAMES)
    }
}

#[derive(Debug)]
pub(super) struct SortKey {
    /// A field of the table, or a column of the grouped result.
    pub column: usize,
    pub descending: bool,
    /// Values that come in this order, as in [`Order::Ranked`].
    pub ranking: Option<&'static [&'static str]>,
}

impl SortKey {
    fn new(column: usize, descending: bool) -> Self {
        Self { column, descending, ranking: None }
    }
}

/// Whether the result is rows with these fields, or groups.
#[derive(Debug)]
pub(super) enum Shape {
    Rows(Vec<usize>),
    Groups(Grouping),
}

#[derive(Debug)]
pub struct Plan<'a> {
    pub(super) schema: Cow<'a, Schema>,
    /// The cheap conditions come first, so that costly fields are read for fewer rows.
    pub(super) conditions: Vec<Condition>,
    pub(super) shape: Shape,
    pub(super) order: Vec<SortKey>,
    pub(super) version_ranking: Option<VersionRanking>,
    /// The caller sorts by a version, an address or a setting, or asks for the least or greatest of one.
    ranks_typed_text: bool,
    pub(super) limit: Option<usize>,
    pub(super) offset: usize,
}

impl<'a> Plan<'a> {
    pub fn new(schema: &'a Schema, query: &Query, now: Timestamp) -> Result<Self, ToolError> {
        Self::over(Cow::Borrowed(schema), query, now)
    }

    /// Plans a merge of tables that each have `schema`. The query can also name the node and its labels.
    pub fn across_nodes(schema: Schema, query: &Query, now: Timestamp) -> Result<Self, ToolError> {
        Self::over(Cow::Owned(schema.across_nodes(query)), query, now)
    }

    fn over(table: Cow<'a, Schema>, query: &Query, now: Timestamp) -> Result<Self, ToolError> {
        let schema = &*table;
        if query.conditions.len() > MAX_CONDITIONS {
            return Err(ToolError(format!("where takes at most {MAX_CONDITIONS} conditions")));
        }
        if query.conditions.iter().filter(|text| Condition::is_pattern(text)).count() > MAX_PATTERNS {
            return Err(ToolError(format!(
                "where takes at most {MAX_PATTERNS} regular expressions; join them with `|`"
            )));
        }
        let written = query.conditions.iter().filter(|text| !text.trim().is_empty());
        let mut conditions = written.map(|text| Condition::parse(text, schema, now)).collect::<Result<Vec<_>, _>>()?;
        conditions.sort_by_key(|condition| schema.fields[condition.field].is_costly);

        let (fields, group_by) = (names(&query.fields)?, names(&query.group_by)?);
        let sort: Vec<_> = names(std::slice::from_ref(&query.sort))?.into_iter().map(direction).collect();
        let is_total = |name: &&str| (name.contains('(') || is_count(name)) && schema.position(name).is_none();
        let (shape, order) = if group_by.is_empty() && !fields.iter().any(is_total) {
            (Shape::Rows(select(schema, &fields)?), row_order(schema, &sort)?)
        } else {
            group(schema, &group_by, &fields, &sort)?
        };
        let sorted: Vec<&str> = sort.iter().map(|(name, _)| *name).collect();
        for field in sorted.iter().filter_map(|name| schema.position(name)) {
            schema.fields[field].require_order().map_err(ToolError)?;
        }
        let aggregates = if let Shape::Groups(grouping) = &shape { &grouping.aggregates[..] } else { &[] };
        let ranked =
            sorted.iter().filter_map(|name| schema.position(name)).chain(aggregates.iter().map(|each| each.field));
        let ranks_typed_text = ranked.map(|field| schema.fields[field].kind).any(Kind::is_typed_text);
        let version_ranking = VersionRanking::find(schema, &sorted, &group_by, aggregates);
        Ok(Self {
            schema: table,
            conditions,
            shape,
            order,
            version_ranking,
            ranks_typed_text,
            limit: query.limit,
            offset: query.offset,
        })
    }

    /// The keys of the node labels that the query uses as fields.
    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.schema.fields.iter().filter_map(|field| label_key(&field.name)).filter(|_| self.schema.spans_nodes)
    }

    /// Whether a node of another revision of the peer protocol could answer it differently, even without a merge. That
    /// is so for a negation, a wildcard, and any comparison of versions, addresses or settings.
    pub fn depends_on_revision(&self) -> bool {
        self.ranks_typed_text || self.conditions.iter().any(|condition| condition.depends_on_revision(&self.schema))
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Whether the query asks for rows as they come, with no condition and no grouping.
    pub fn lists_every_row(&self) -> bool {
        self.conditions.is_empty() && matches!(self.shape, Shape::Rows(_)) && self.limit != Some(0)
    }

    /// Whether running the query will ask for this field, so that a tool can skip what only it needs.
    pub fn uses(&self, name: &str) -> bool {
        let Some(field) = self.schema.position(name) else { return false };
        self.conditions.iter().any(|condition| condition.field == field)
            || match &self.shape {
                Shape::Rows(_) if self.limit == Some(0) => false,
                Shape::Rows(fields) => fields.contains(&field) || self.order.iter().any(|key| key.column == field),
                Shape::Groups(grouping) => grouping.fields().any(|used| used == field),
            }
    }

    /// Whether the conditions on a field let this value through. A tool need not list rows that they would drop.
    pub fn admits(&self, name: &str, value: impl Into<serde_json::Value>) -> bool {
        let value = value.into();
        self.conditions_on(name).all(|condition| condition.admits(&value, self.schema.fields[condition.field].kind))
    }

    /// The text that a field must have, if a condition names just one.
    pub fn required_text(&self, name: &str) -> Option<&str> {
        self.conditions_on(name).find_map(Condition::required_text)
    }

    fn conditions_on(&self, name: &str) -> impl Iterator<Item = &Condition> {
        let field = self.schema.position(name);
        self.conditions.iter().filter(move |condition| Some(condition.field) == field)
    }
}

/// Splits each item at commas, since callers write `"pid, name"` for `["pid", "name"]`.
fn names(items: &[String]) -> Result<Vec<&str>, ToolError> {
    let all = items.iter().flat_map(|item| item.split(',')).map(str::trim).filter(|name| !name.is_empty());
    let names: Vec<&str> = all.take(MAX_NAMES + 1).collect();
    if names.len() > MAX_NAMES {
        return Err(ToolError(format!("sort, fields and group_by each take at most {MAX_NAMES} names")));
    }
    Ok(names)
}

/// Splits a sort key into the field's name and whether the order is descending.
fn direction(text: &str) -> (&str, bool) {
    match (text.strip_prefix('-'), text.rsplit_once(' ')) {
        (Some(name), _) => (name.trim(), true),
        (_, Some((name, word))) if word.eq_ignore_ascii_case("desc") => (name.trim(), true),
        (_, Some((name, word))) if word.eq_ignore_ascii_case("asc") => (name.trim(), false),
        _ => (text.trim_start_matches('+'), false),
    }
}

fn is_count(name: &str) -> bool {
    ["count", "count()", "count(*)"].iter().any(|form| form.eq_ignore_ascii_case(name))
}

/// Adds the item unless it is already there, and returns its index.
fn push_new<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

fn select(schema: &Schema, names: &[&str]) -> Result<Vec<usize>, ToolError> {
    let every = 0..schema.fields.len();
    if names.is_empty() {
        return Ok(every.filter(|field| schema.fields[*field].is_lean).collect());
    }
    // In a merge the first field is the node's name, which every row shows.
    let mut fields = if schema.spans_nodes { vec![0] } else { Vec::new() };
    for name in names {
        let named = if *name == "*" { every.clone() } else { schema.find(name).map(|field| field..field + 1)? };
        for field in named {
            push_new(&mut fields, field);
        }
    }
    Ok(fields)
}

fn row_order(schema: &Schema, sort: &[(&str, bool)]) -> Result<Vec<SortKey>, ToolError> {
    let mut keys = Vec::new();
    let tie_breakers = schema.spans_nodes.then_some(NODE).into_iter().chain(schema.identity.iter().copied());
    let default_order = if sort.is_empty() { schema.default_order } else { &[] };
    for step in default_order {
        keys.push(match *step {
            Order::Ascending(name) => SortKey::new(schema.find(name)?, false),
            Order::Descending(name) => SortKey::new(schema.find(name)?, true),
            Order::Ranked(name, first) => SortKey { ranking: Some(first), ..SortKey::new(schema.find(name)?, false) },
        });
    }
    for (name, descending) in sort.iter().copied().chain(tie_breakers.map(|name| (name, false))) {
        let column = schema.find(name)?;
        if !keys.iter().any(|key| key.column == column && key.ranking.is_none()) {
            keys.push(SortKey::new(column, descending));
        }
    }
    Ok(keys)
}

fn group(
    schema: &Schema,
    group_by: &[&str],
    fields: &[&str],
    sort: &[(&str, bool)],
) -> Result<(Shape, Vec<SortKey>), ToolError> {
    let sorted = sort.iter().filter_map(|(name, _)| schema.position(name)).collect();
    let mut grouping = Grouping { by: Vec::new(), aggregates: Vec::new(), sorted };
    for name in group_by {
        push_new(&mut grouping.by, schema.find(name)?);
    }
    for name in fields.iter().filter(|name| **name != "*") {
        group_column(&mut grouping, schema, name)?;
    }
    let mut order = Vec::new();
    for (name, descending) in if sort.is_empty() { &[("count", true)] } else { sort } {
        order.push(SortKey::new(group_column(&mut grouping, schema, name)?, *descending));
    }
    order.extend((0..grouping.by.len()).map(|column| SortKey::new(column, false)));
    Ok((Shape::Groups(grouping), order))
}

/// The named column's place in the grouped result. An aggregate is added if it is new.
fn group_column(grouping: &mut Grouping, schema: &Schema, name: &str) -> Result<usize, ToolError> {
    let count = grouping.by.len();
    if is_count(name) {
        return Ok(count);
    }
    if let Some(aggregate) = Aggregate::parse(name, schema)? {
        return Ok(count + 1 + push_new(&mut grouping.aggregates, aggregate));
    }
    let field = schema.find(name)?;
    grouping.by.iter().position(|by| *by == field).ok_or_else(|| {
        let name = excerpt(name);
        ToolError(format!(
            "`{name}` has no single value in a group; add it to group_by, or use sum({name}), min({name}), \
             max({name}) or avg({name})"
        ))
    })
}
