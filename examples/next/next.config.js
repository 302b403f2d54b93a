export default {
  output: 'standalone',
  serverExternalPackages: ['cairnstore'],
}
