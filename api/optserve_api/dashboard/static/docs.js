// The interactive API reference. A browser that is signed in to the dashboard needs no key here.

import { token } from "./lib/session.js";

window.SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#swagger-ui",
  validatorUrl: null,
  defaultModelsExpandDepth: 0,
  requestInterceptor(request) {
    if (token() && new URL(request.url, location).origin === location.origin) {
      request.headers.Authorization ??= `Bearer ${token()}`;
    }
    return request;
  },
});
