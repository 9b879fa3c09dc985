{
  "server": "https://127.0.0.1:9345",
  "token": "lab-join-token-never-to-be-shown"
}
