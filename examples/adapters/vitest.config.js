// Without a file here, vitest would take the one of the whole project.
export default {}
