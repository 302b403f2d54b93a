// What a lookup or a total should give, worked out from the records alone and with none of the indexes' code.

const VALUES = {
  email: Array.from({ length: 300 }, (_, n) => `u${n}@example.org`),
  'address.city': ['', 'Oslo', 'Oslo/Ost', 'Oslo Ost', 'Ōsaka'],
  'address.zip': [1, 2, 3],
  age: [-10, -1.5, 0, 9, 10, 100, 1e21, true, '9'],
  tags: ['a', 'a/b', 'ab', 7, false],
}
const TYPES = ['undefined', 'boolean', 'number', 'string']

export function recordOf(random) {
  const some = (field) => (random.oneIn(6) ? random.pick([undefined, null]) : random.pick(VALUES[field]))
  const list = (make) => Array.from({ length: random.below(4) }, make)
  const email = () => some('email')?.replace('u', random.pick(['u', 'U']))
  const address = () => ({ city: some('address.city'), zip: some('address.zip') })
  const record = {
    email: random.oneIn(8) ? list(email) : email(),
    address: random.oneIn(5) ? list(address) : address(),
    age: some('age'),
    tags: list(() => some('tags')),
    price: random.oneIn(6) ? undefined : (random.below(2000) - 500) / 100,
  }
  return JSON.parse(JSON.stringify(record))
}

export function definitionsOf(random, isUnique) {
  const index = (fields, more) => ({ prefix: random.pick(['/users', '/users', '/']), codec: 'json', fields, ...more })
  const places = [['address.city', 'age'], ['age', 'address.city'], ['address.city'], ['address.city', 'address.zip']]
  const email = { path: 'email', ignoreCase: random.oneIn(2) }
  return {
    byEmail: index([email], { unique: isUnique, hashed: random.oneIn(2), totals: [] }),
    byPlace: index(random.pick(places), { totals: ['price'] }),
    ...(!random.oneIn(3) && {
      byTag: index(random.pick([['tags'], ['tags', 'address.city', 'age']]), random.oneIn(2) && { totals: ['price'] }),
    }),
  }
}

const pathOf = (field) => field.path ?? field

export function queryOf(random, { fields, hashed }) {
  const valueAt = (at) => random.pick(VALUES[pathOf(fields[at])])
  const equals = Array.from({ length: hashed ? fields.length : random.below(fields.length + 1) }, (_, at) =>
    valueAt(at),
  )
  const query = { equals, reverse: random.oneIn(2), limit: random.oneIn(2) ? 5 + random.below(20) : undefined }
  const bounds = equals.length < fields.length ? ['gt', 'gte', 'lt', 'lte'].filter(() => random.oneIn(5)) : []
  const values = bounds.map(() => valueAt(equals.length))
  bounds.forEach((bound, at) => typeof values[at] === typeof values[0] && (query[bound] = values[at]))
  return query
}

const compare = (a, b) => TYPES.indexOf(typeof a) - TYPES.indexOf(typeof b) || Number(a > b) - Number(a < b)
const compareLists = (a, b) => a.map((each, at) => compare(each, b[at])).find(Boolean) ?? 0

/** A record's values in the index's fields: one row for each address, and each combination of the other fields. */
function rowsOf(key, record, { prefix, fields }) {
  if (!record || (prefix !== '/' && !key.startsWith(`${prefix}/`))) return []
  const orLacking = (all) => (all.length > 0 ? all : [undefined])
  const inAddress = fields.flatMap((field) => pathOf(field).split('.')[1] ?? [])
  const addresses = [record.address].flat().filter((each) => inAddress.some((name) => (each[name] ?? null) !== null))
  return orLacking(addresses).flatMap((address) => {
    const valuesOf = (field) => {
      const [name, inner] = pathOf(field).split('.')
      const values = [inner ? address?.[inner] : record[name]].flat().filter((each) => (each ?? null) !== null)
      return orLacking(field.ignoreCase ? values.map((each) => each.toLowerCase()) : values)
    }
    const extend = (rows, field) => rows.flatMap((row) => valuesOf(field).map((value) => [...row, value]))
    return fields.reduce(extend, [[]]).filter(([first]) => first !== undefined)
  })
}

/** All that match, whatever the limit. */
export function filter(records, definition, { equals = [], gt, gte, lt, lte, reverse }) {
  const holds = (row, bound, test) =>
    bound === undefined || (typeof bound === typeof row[equals.length] && test(compare(row[equals.length], bound)))
  const matches = (row) =>
    equals.every((value, at) => value === row[at]) &&
    holds(row, gt, (order) => order > 0) &&
    holds(row, gte, (order) => order >= 0) &&
    holds(row, lt, (order) => order < 0) &&
    holds(row, lte, (order) => order <= 0)
  const rows = [...records].flatMap(([key, value]) =>
    rowsOf(key, value, definition)
      .filter(matches)
      .map((row) => [...row, key]),
  )
  rows.sort((a, b) => (reverse ? compareLists(b, a) : compareLists(a, b)))
  return [...new Set(rows.map((row) => row.at(-1)))].map((key) => ({ key, value: records.get(key) }))
}

export function totalOf(records, definition, equals) {
  const found = filter(records, definition, { equals })
  const cents = found.reduce((sum, { value }) => sum + Math.round(100 * (value.price ?? 0)), 0)
  return { count: found.length, sums: definition.totals.length > 0 ? { price: cents / 100 } : {} }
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
