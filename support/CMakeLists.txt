attnjit_layer(support USES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
