package table

import (
	"bytes"
	"errors"
	"fmt"
)

// magicSize is the number of leading bytes that the signatures need.
const magicSize = 16

const zipSignature = "PK\x03\x04"

// checkSignature returns an error that names the file's type if magic, its leading bytes, belongs to a binary format
// that Open does not read.
func checkSignature(magic []byte) error {
	hasPrefix := func(signature string) bool { return bytes.HasPrefix(magic, []byte(signature)) }
	newCompressedError := func(program string) error {
		return fmt.Errorf("the file is compressed: unpack it with %s first", program)
	}
	newUnsupportedError := func(description string) error {
		return fmt.Errorf("the file is %s, which is not supported: export its rows as CSV or JSON Lines", description)
	}

	switch {
	case hasPrefix("\xd0\xcf\x11\xe0"):
		return errors.New("this is an .xls workbook or one with a password: save it as .xlsx without a password, or as CSV")
	case hasPrefix("\x1f\x8b"):
		return newCompressedError("gunzip")
	case hasPrefix("\x28\xb5\x2f\xfd"):
		return newCompressedError("unzstd")
	case hasPrefix("BZh") && bytes.HasPrefix(magic[4:], []byte("1AY&SY")):
		return newCompressedError("bunzip2")
	case hasPrefix("\xfd7zXZ\x00"):
		return newCompressedError("unxz")
	case hasPrefix("7z\xbc\xaf\x27\x1c"):
		return newCompressedError("7z")
	case hasPrefix("PAR1\x15"):
		return newUnsupportedError("in Parquet format")
	case hasPrefix("ARROW1\x00"), hasPrefix("\xff\xff\xff\xff"):
		return newUnsupportedError("in Arrow format")
	case hasPrefix("Obj\x01"):
		return newUnsupportedError("in Avro format")
	case hasPrefix("SQLite format 3\x00"):
		return newUnsupportedError("an SQLite database")
	case hasPrefix("%PDF-"):
		return newUnsupportedError("a PDF document")
	}
	return nil
}
