export { type Page, type PageQuery, paginate } from './paginate.js'
