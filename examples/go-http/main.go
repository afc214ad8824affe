// An ordinary Go server, which knows nothing of Arrakis.
package main

import (
	"fmt"
	"log"
	"net/http"
)

func main() {
	http.HandleFunc("/", func(reply http.ResponseWriter, request *http.Request) {
		fmt.Fprintln(reply, "you asked for", request.URL.Path)
	})
	log.Fatal(http.ListenAndServe(":80", nil))
}
