//! A table's columns. The Rust type that a column yields decides its kind in queries and in the output schema.

use std::borrow::Cow;
use std::marker::PhantomData;

use jiff::Timestamp;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::TableTool;
use crate::host::Host;
use crate::platform::source::Source;
use crate::query::{Field, Kind, Pooled};

pub trait Cell {
    const KIND: Kind;
    const IS_LIST: bool = false;

    fn into_value(self) -> Option<Value>;
}

macro_rules! plain_cells {
    ($($kind:ident: $($type:ty),+;)+) => {$($(
        impl Cell for $type {
            const KIND: Kind = Kind::$kind;

            fn into_value(self) -> Option<Value> {
                Some(Value::from(self)).filter(|value| !value.is_null())
            }
        }
    )+)+};
}

plain_cells! {
    Bool: bool;
    Integer: u16, u32, u64, usize, i32;
    Number: f64;
    Text: String, &'static str;
}

impl Cell for Timestamp {
    const KIND: Kind = Kind::Time;

    fn into_value(self) -> Option<Value> {
        Some(self.to_string().into())
    }
}

impl<T: Cell> Cell for Option<T> {
    const KIND: Kind = T::KIND;
    const IS_LIST: bool = T::IS_LIST;

    fn into_value(self) -> Option<Value> {
        self?.into_value()
    }
}

impl<T: Cell> Cell for Vec<T> {
    const KIND: Kind = T::KIND;
    const IS_LIST: bool = true;

    fn into_value(self) -> Option<Value> {
        Some(self.into_iter().filter_map(T::into_value).collect())
    }
}

type Getter<R> = Box<dyn Fn(&R, &Host) -> Option<Value> + Send + Sync>;
type TextGetter<R> = fn(&R, &Host) -> Option<String>;
type PooledGetter<R> = fn(&R, &Host) -> Option<Pooled>;

pub struct Column<R> {
    pub(super) field: Field,
    description: &'static str,
    pub(super) get: Getter<R>,
    pub(super) prepare: Option<fn(&Host, &[&R])>,
    pub(super) uncut: Option<TextGetter<R>>,
    pub(super) owner: Option<fn(&R) -> String>,
    /// `None` stands for the tool's main source.
    pub(super) source: Option<&'static Source>,
    pub(super) pooled: Option<PooledGetter<R>>,
}

/// A column whose value the row already holds.
pub fn column<R, T: Cell>(
    name: &str,
    description: &'static str,
    get: impl Fn(&R) -> T + Send + Sync + 'static,
) -> Column<R> {
    let mut column = costly(name, description, move |row, _| get(row));
    column.field.is_costly = false;
    column
}

/// A column that reads from the host, only for the rows that the query needs.
pub fn costly<R, T: Cell>(
    name: &str,
    description: &'static str,
    get: impl Fn(&R, &Host) -> T + Send + Sync + 'static,
) -> Column<R> {
    let field = Field { name: name.to_owned(), kind: T::KIND, is_list: T::IS_LIST, is_lean: false, is_costly: true };
    let get = Box::new(move |row: &R, host: &Host| get(row, host).into_value());
    Column { field, description, get, prepare: None, uncut: None, owner: None, pooled: None, source: None }
}

impl<R> Column<R> {
    pub fn name(&self) -> &str {
        &self.field.name
    }

    /// Marks the column as one that is returned by default.
    pub fn lean(mut self) -> Self {
        self.field.is_lean = true;
        self
    }

    /// Names the column's source, if that is not the tool's main one.
    pub fn source(mut self, source: &'static Source) -> Self {
        self.source = Some(source);
        self
    }

    pub fn one_of(mut self, choices: &'static [&'static str]) -> Self {
        self.field.kind = Kind::Choice(choices);
        self
    }

    /// Makes text compare as a version, an address or a setting.
    pub fn compared_as(mut self, kind: Kind) -> Self {
        self.field.kind = kind;
        self
    }

    /// Use this if the host may have cut the value short. `=` and `~` then also try the whole value, which `uncut`
    /// reads.
    pub fn cut_from(mut self, uncut: TextGetter<R>) -> Self {
        self.uncut = Some(uncut);
        self
    }

    /// Use this if several rows show the same thing, as bind mounts show one filesystem. `sum` and `avg` then count
    /// each `owner` once.
    pub fn once_for_each(mut self, owner: fn(&R) -> String) -> Self {
        self.owner = Some(owner);
        self
    }

    /// Use this if part of the value comes from a pool that rows share, as ZFS datasets share free space. `sum` then
    /// counts that part once.
    pub fn partly_pooled(mut self, pooled: PooledGetter<R>) -> Self {
        self.pooled = Some(pooled);
        self
    }

    /// Lets a costly column read many rows in one go. `prepare` is called first, with all the rows whose cells may be
    /// asked for.
    pub fn read_together(mut self, prepare: fn(&Host, &[&R])) -> Self {
        self.prepare = Some(prepare);
        self
    }
}

/// The schema of a row. No field is required: any may be unknown, or not asked for.
pub(super) fn row_schema<R>(columns: &[Column<R>]) -> Value {
    let property = |Column { field, description, .. }: &Column<R>| {
        let (kind, note) = match field.kind {
            Kind::Bool => ("boolean", String::new()),
            Kind::Integer => ("integer", String::new()),
            Kind::Number => ("number", String::new()),
            Kind::Text | Kind::Unordered { .. } | Kind::Setting | Kind::Time => ("string", String::new()),
            Kind::Version(_) | Kind::PackageVersion { .. } => ("string", " It compares as a version.".into()),
            Kind::Address | Kind::SocketAddress => ("string", " `=` also takes a network, such as 10.0.0.0/8.".into()),
            // This is no `enum`, since a newer kernel's new value must not make a client reject the whole result.
            Kind::Choice(choices) | Kind::Scale(choices) => ("string", format!(" One of {}.", choices.join(", "))),
        };
        let mut schema =
            if field.is_list { json!({"type": "array", "items": {"type": kind}}) } else { json!({"type": kind}) };
        let description = format!("{description}{note}");
        if !description.is_empty() {
            schema["description"] = description.trim().into();
        }
        (field.name.clone(), schema)
    };
    json!({"type": "object", "properties": columns.iter().map(property).collect::<Map<_, _>>()})
}

/// One row of a table tool, for use in another tool's result.
#[derive(Serialize)]
#[serde(transparent, bound = "")]
pub struct RowOf<T>(Map<String, Value>, PhantomData<T>);

impl<T: TableTool> RowOf<T> {
    pub fn of(row: &T::Row, host: &Host, include: impl Fn(&str) -> bool) -> Self {
        let columns = T::columns().into_iter().filter(|column| include(&column.field.name));
        Self(columns.filter_map(|column| Some((column.field.name, (column.get)(row, host)?))).collect(), PhantomData)
    }
}

impl<T: TableTool> JsonSchema for RowOf<T> {
    fn schema_name() -> Cow<'static, str> {
        T::ABOUT.name.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
        row_schema(&T::columns()).try_into().unwrap_or_default()
    }
}
