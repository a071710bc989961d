# Over HTTP, linux-mcp-server serves only the tools that a policy names.
rules:
  - host: localhost
    tools: [get_system_information, get_memory_information, get_disk_usage]
    action: local
    all_users: true
