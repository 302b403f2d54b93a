// What a lookup should give, worked out from the records alone and with none of the indexes' code.

const VALUES = {
  email: Array.from({ length: 300 }, (_, n) => `u${n}@example.org`),
  'address.city': ['', 'Oslo', 'Oslo/Ost', 'Oslo Ost', 'Ōsaka'],
  age: [-10, -1.5, 0, 9, 10, 100, 1e21, true, '9'],
  tags: ['a', 'a/b', 'ab', 7, false],
}
const TYPES = ['boolean', 'number', 'string']

export function recordOf(random) {
  const some = (field) => (random.oneIn(6) ? random.pick([undefined, null]) : random.pick(VALUES[field]))
  const list = (make) => Array.from({ length: random.below(4) }, make)
  const address = () => ({ city: some('address.city') })
  const record = {
    email: random.oneIn(8) ? list(() => some('email')) : some('email'),
    address: random.oneIn(5) ? list(address) : address(),
    age: some('age'),
    tags: list(() => some('tags')),
  }
  return JSON.parse(JSON.stringify(record))
}

export function definitionsOf(random, isUnique) {
  const index = (fields, unique) => ({ prefix: random.pick(['/users', '/users', '/']), codec: 'json', fields, unique })
  return {
    byEmail: index(['email'], isUnique),
    byPlace: index(random.pick([['address.city', 'age'], ['age', 'address.city'], ['address.city']])),
    ...(!random.oneIn(3) && { byTag: index(random.pick([['tags'], ['tags', 'address.city', 'age']])) }),
  }
}

export function queryOf(random, { fields }) {
  const equals = fields.slice(0, random.below(fields.length + 1)).map((field) => random.pick(VALUES[field]))
  const query = { equals, reverse: random.oneIn(2), limit: random.oneIn(2) ? 5 + random.below(20) : undefined }
  for (const bound of equals.length < fields.length ? ['gt', 'gte', 'lt', 'lte'] : []) {
    if (random.oneIn(5)) query[bound] = random.pick(VALUES[fields[equals.length]])
  }
  return query
}

const compare = (a, b) => TYPES.indexOf(typeof a) - TYPES.indexOf(typeof b) || Number(a > b) - Number(a < b)
const compareLists = (a, b) => a.map((each, at) => compare(each, b[at])).find(Boolean) ?? 0

/** Each combination of a record's values in the index's fields. */
function rowsOf(key, record, { prefix, fields }) {
  if (prefix !== '/' && !key.startsWith(`${prefix}/`)) return []
  const valuesOf = (field) =>
    field.split('.').reduce((all, name) => all.flatMap((each) => each?.[name] ?? []), [record])
  const extend = (rows, field) =>
    rows.flatMap((row) => valuesOf(field).flatMap((value) => (value === null ? [] : [[...row, value]])))
  return fields.reduce(extend, [[]])
}

/** All that match, whatever the limit. */
export function filter(records, definition, { equals = [], gt, gte, lt, lte, reverse }) {
  const matches = (row) =>
    equals.every((value, at) => value === row[at]) &&
    (gt === undefined || compare(row[equals.length], gt) > 0) &&
    (gte === undefined || compare(row[equals.length], gte) >= 0) &&
    (lt === undefined || compare(row[equals.length], lt) < 0) &&
    (lte === undefined || compare(row[equals.length], lte) <= 0)
  const rows = [...records].flatMap(([key, value]) =>
    rowsOf(key, value, definition)
      .filter(matches)
      .map((row) => [...row, key]),
  )
  rows.sort((a, b) => (reverse ? compareLists(b, a) : compareLists(a, b)))
  return [...new Set(rows.map((row) => row.at(-1)))].map((key) => ({ key, value: records.get(key) }))
}

/** Each record that shares its values in a unique index with another. */
export function duplicatesIn(records, definitions) {
  return Object.values(definitions).flatMap((definition) => {
    const owners = new Map()
    for (const [key, value] of definition.unique ? records : []) {
      for (const row of rowsOf(key, value, definition).map((each) => JSON.stringify(each))) {
        owners.set(row, (owners.get(row) ?? new Set()).add(key))
      }
    }
    return [...owners].flatMap(([row, keys]) =>
      keys.size > 1 ? [...keys].map((key) => ({ key, definition, values: JSON.parse(row) })) : [],
    )
  })
}
