- Address: 127.0.0.1:19001
  ID: 1
  Role: 0
