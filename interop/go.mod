module github.com/kauri/kauri/interop

go 1.26.8

require github.com/kauri/kauri v0.0.0

require (
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/pierrec/lz4/v4 v4.1.34 // indirect
)

replace github.com/kauri/kauri => ../
