# A shared fmt would load the system's libstdc++ before a compiler that needs a newer one.
attnjit_layer(support USES fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})
