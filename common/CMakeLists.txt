add_library(dlaunch_common STATIC
  address.cpp
  descriptor.cpp
  dialer.cpp
  doorbell.cpp
  environment.cpp
  event_loop.cpp
  exec.cpp
  failure.cpp
  folder.cpp
  interfaces.cpp
  key.cpp
  link.cpp
  messages.cpp
  name_lookup.cpp
  random.cpp
  signals.cpp
  socket.cpp
  store_client.cpp
  stream.cpp
  text.cpp
  time.cpp
  transport.cpp
  verdicts.cpp
)
target_link_libraries(dlaunch_common PUBLIC Threads::Threads Boost::headers dlaunch_openssl)
