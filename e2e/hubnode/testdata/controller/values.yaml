rbac: {create: true}
